"""`ferrum run`."""
