"""The small process that starts a job, confines it, and outlives everything the job starts.

It runs with `python -I -S` before every job, and imports nothing else of Ferrum's. On that path it
uses the C modules beneath `os`, `signal` and `ctypes`, and no `typing`: importing those would
double its start. In a container it runs on the image's Python, which may be as old as 3.9.
"""
