"""Runs a project's Python tests inside the sandbox, and writes down what happens as it happens.

These files are copied into each job under another package name, and run by the project's own
interpreter. So they import each other relatively, need only the standard library (and pytest, in
its plugin), and work on Python 3.8.
"""
