"""Ways of recognising a voice. None of them knows of a gallery."""
