name: kmeans
start: kmeans++  # or random
iterations: 100
tolerance: 1e-4  # stop once a step gains less than this share
distance: euclidean  # or cityblock, weighted, mahalanobis
