"""Local and hosted language models behind one call."""
