"""Ergodic hidden Markov models."""
