# Hydra prints nothing and leaves no files in a run, which holds its own config.yaml.
defaults:
  - _self_
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none

hydra:
  output_subdir: null
  sweep:
    subdir: .
