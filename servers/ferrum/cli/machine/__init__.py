"""`ferrum machine`."""
