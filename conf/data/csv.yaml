# data.root is a CSV file with the columns path, speaker and, optionally, split.
name: csv
