# codebook= is the components per speaker, by default 32, shared among its states.
defaults:
  - gmm
  - _self_

name: hmm
states: 4
emissions: mixture  # or discrete, over codebook= shared codewords: 256 suits it better
