"""The small process that starts a job, confines it, and outlives everything the job starts.

It runs with `python -I -S` before every job, so it imports only light parts of the standard
library, and nothing else of Ferrum's.
"""
