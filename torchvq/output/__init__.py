"""What the commands and experiments print and draw."""
