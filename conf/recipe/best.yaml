# @package _global_
# The most accurate settings.
defaults:
  - _self_
  - /feature: wideband
  - /model: voiceprint

feature:  # for the papers' features, if you choose one; wideband brings its own
  width: 20
  sample_rate: 16000
  frame_ms: 32
  hop_ms: 10
  filters: 40
  silence: 0.003
kept_seconds: 120
