"""`ferrum job`."""
