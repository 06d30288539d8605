"""Test the latest run, or every run of the latest sweep: python evaluate.py"""

from torchvq.app.cli import main

if __name__ == "__main__":
    main("evaluate")
