"""Diagonal Gaussian mixtures, trained by EM."""
