"""Lessons: where they are kept, which fit a task, and how they earn their place."""
