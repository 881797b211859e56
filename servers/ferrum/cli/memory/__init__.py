"""`ferrum memory`."""
