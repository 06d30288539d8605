"""Training, evaluation and studies, configured by Hydra."""
