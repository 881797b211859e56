"""What a route can do with a protocol that it understands."""
