"""What Ferrum writes into other programs' settings, and how it takes that out again."""
