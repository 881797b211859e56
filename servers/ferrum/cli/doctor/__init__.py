"""`ferrum doctor`."""
