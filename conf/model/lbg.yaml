name: lbg
iterations: 20  # after each split
tolerance: 1e-3  # stop once a step gains less than this share
distance: euclidean  # or cityblock, weighted, mahalanobis
