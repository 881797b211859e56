"""`ferrum review`."""
