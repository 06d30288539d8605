# @package _global_
# The first paper's settings.
defaults:
  - _self_
  - /feature: mfcc_minus_lpc
  - /model: lbg

feature:
  width: 12
  sample_rate: 8000
  frame_ms: 30
  hop_ms: 20
  filters: 19
  silence: 0.12  # frames under this share of their recording's mean energy are dropped
kept_seconds: 1200  # speech kept per speaker, and so the most that a model is trained on
