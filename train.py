"""Train a model of every speaker: python train.py feature=mfcc_minus_lpc codebook=256"""

import sys

from torchvq.app.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
