"""`ferrum model`."""
