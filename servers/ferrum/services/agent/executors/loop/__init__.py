"""The built-in agent for strong models, which choose their own tools."""
