"""The evals server: scores of an agent's work, and statistics that can say "inconclusive"."""
