# The settings are TrainSettings, in torchvq/experiments/train.py, and the recipe's.
defaults:
  - common
  - settings
  - data: synthetic
  - recipe: paper  # chooses feature and model, unless you do
  - _self_
