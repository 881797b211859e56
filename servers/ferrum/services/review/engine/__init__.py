"""The analysis, apart from any one language."""
