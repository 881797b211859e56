"""What can be told of a change to Python code by reading it."""
