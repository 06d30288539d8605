"""The commands. Each module here but `main` is the command of its own name, and holds a `COMMAND`.

All of them are imported for `--help`, so they import torch only once they run.
"""
