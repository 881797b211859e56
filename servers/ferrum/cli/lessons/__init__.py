"""`ferrum lessons`."""
