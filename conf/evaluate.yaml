# The settings are EvaluateSettings, in torchvq/experiments/evaluate_settings.py.
defaults:
  - common
  - settings
  - data: null  # by default the run's own test files
  - degrade: none
  - _self_
