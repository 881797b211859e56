"""What agents have done and how it went."""
