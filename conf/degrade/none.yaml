# The recordings as they are.
name: none
