"""`ferrum eval`."""
