"""run_tests: choose a command, run it in the sandbox, and judge what it reports."""
