"""Reviews code: static analysis first, and a model second."""
