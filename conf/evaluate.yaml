# The settings are EvaluateSettings, in torchvq/experiments/evaluate.py.
defaults:
  - common
  - settings
  - data: null  # by default the run's own test files
  - _self_
