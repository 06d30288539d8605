defaults:
  - common
  - _self_
  - data: synthetic
  - recipe: paper  # chooses feature and model, unless you do

codebook: null  # codewords or mixture components per speaker; by default the model's own (256 for codebooks)
seed: 0  # of training
false_accept: 0.05  # the share of strangers who may get a name from the gallery
run: null  # the run's folder; by default a new one under runs/
