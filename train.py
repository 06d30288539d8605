"""Train a model of every speaker: python train.py feature=mfcc_minus_lpc codebook=256"""

from torchvq.cli.main import main

if __name__ == "__main__":
    main("train")
