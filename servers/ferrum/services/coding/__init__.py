"""Reads, searches, edits, tests and commits in a workspace."""
