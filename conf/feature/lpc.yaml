name: lpc
