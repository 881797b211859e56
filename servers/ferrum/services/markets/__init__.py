"""The markets server: read-only look-ups of crypto and DeFi markets."""
