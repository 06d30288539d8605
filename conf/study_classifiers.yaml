# The other settings are StudySettings, in torchvq/experiments/studies/base.py, and the recipe's.
defaults:
  - common
  - settings
  - data: synthetic
  - recipe: paper
  - model@kmeans: kmeans
  - model@gmm: gmm
  - model@hmm: hmm
  - _self_
  - override /feature: mfcc

kmeans:
  start: random  # as in the paper
sizes: [16, 32, 64, 128, 256]  # codewords or components per speaker
rates: [11000, 12000, 13000, 14000, 15000, 16000, 17000, 18000, 19000, 20000]  # [] leaves this part out
codebook: 32  # the size used across rates, and in the paper's protocol
today: true  # add classic and, if the encoder is installed, neural
