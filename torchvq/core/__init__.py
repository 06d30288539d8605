"""What every layer uses: ragged sequences, threads, files, errors and limits."""
