"""`ferrum usage`."""
