# Settings of every command.
device: auto  # auto, cpu, cuda or cuda:N
backend: auto  # auto (fused kernels) or torch (the cdist reference)
cache:
  folder: null  # of features; by default ~/.cache/torchvq
  gigabytes: 4  # 0 turns the cache off
data:
  root: null
  join: 1  # test files joined into one trial
  test_share: 0.3  # of each speaker's files or sittings, where the layout has no split
  speakers: null  # use only this many
  channel: null  # 1 is the first; by default all are mixed
  seed: 0  # of the split, and of synthetic voices
  subset: null  # of LibriSpeech
  download: false  # LibriSpeech
