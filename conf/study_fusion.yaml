# The other settings are StudySettings, in torchvq/experiments/studies/base.py, and the recipe's.
defaults:
  - common
  - settings
  - data: synthetic
  - recipe: paper
  - _self_

widths: [11, 12]
sizes: [16, 32, 64, 128, 256, 512, 1024]  # powers of two, as one LBG run yields them all
