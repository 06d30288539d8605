defaults:
  - common
  - _self_
  - data: null  # by default the run's own test files

run: null  # a run's or a sweep's folder; by default the latest under runs/
strangers: 0  # speakers to take out of the gallery first, for open-set rates
false_accept: null  # by default the gallery's own
data:
  name: null
  join: null  # by default the run's own
  channel: null
