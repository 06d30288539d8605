"""Command line, Hydra, reports and TensorBoard: the only code that prints or sees a config."""
