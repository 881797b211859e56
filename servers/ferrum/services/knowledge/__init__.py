"""The knowledge server: a personal library, and cited answers from it."""
