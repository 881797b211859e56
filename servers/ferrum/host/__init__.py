"""Dispatch, and the doors through which calls reach it."""
