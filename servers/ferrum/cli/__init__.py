"""The `ferrum` command.

Each command is `command` in the module of its name, or in the `command` module of its package.
What several of them need is in `common`.
"""
