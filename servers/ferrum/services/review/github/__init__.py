"""Posts a review on a pull request. Only the command line does, with its user's token."""
