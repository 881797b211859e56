"""Works a TASKS.md test-first."""
