"""`ferrum persona`."""
