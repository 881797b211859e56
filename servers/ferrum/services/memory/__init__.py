"""What agents know, what they have done and how it went."""
