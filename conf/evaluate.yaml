defaults:
  - common
  - _self_
  - data: null  # by default the run's own test files

run: null  # a run's or a sweep's folder; by default the latest under runs/
data:
  name: null
  join: null  # by default the run's own
  channel: null
