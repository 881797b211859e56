"""Experiments: suites of exercises, and what working them says about a set-up."""
