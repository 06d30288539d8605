"""The neural speaker encoder: filterbank frames to embeddings."""
