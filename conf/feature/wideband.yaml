# Cepstra and their deltas, on the band that each recording has.
name: wideband
width: 30
sample_rate: 16000
frame_ms: 32
hop_ms: 10
filters: 48
silence: 1e-6
