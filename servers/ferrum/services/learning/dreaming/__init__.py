"""The dream cycle, which turns episodes into lessons."""
