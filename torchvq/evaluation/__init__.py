"""Trials, and the measures of their outcome."""
