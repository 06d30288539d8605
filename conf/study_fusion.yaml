defaults:
  - common
  - _self_
  - data: synthetic
  - recipe: paper

widths: [11, 12]
sizes: [16, 32, 64, 128, 256, 512, 1024]  # powers of two, as one LBG run yields them all
seed: 0  # of training
run: null  # the study's folder; by default a new one under runs/
