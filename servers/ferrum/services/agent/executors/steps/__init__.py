"""The built-in agent for small models: Ferrum takes the steps, and the model writes code."""
