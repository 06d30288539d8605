"""Test the latest run, or every run of the latest sweep: python evaluate.py"""

from torchvq.cli.main import main

if __name__ == "__main__":
    main("evaluate")
