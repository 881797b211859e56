"""The back ends that isolate a job, one to a module."""
