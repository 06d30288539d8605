"""Waveforms to frames of features."""
