"""Vector quantization: codebooks, their distances and the Lloyd loop."""
