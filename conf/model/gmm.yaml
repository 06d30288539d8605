# codebook= is the components per speaker, by default 32.
name: gmm
iterations: 30
tolerance: 1e-3  # stop once a step gains less log-likelihood per frame
variance_floor: 0.4  # share of the speaker's own variance; lower it if you have many minutes of speech
weight_floor: 0.1  # share of an even probability
