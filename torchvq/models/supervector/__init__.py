"""GMM supervectors on a universal background model (UBM)."""
