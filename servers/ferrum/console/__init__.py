"""The web console. It shows what the servers say, and passes on what a person decides."""
