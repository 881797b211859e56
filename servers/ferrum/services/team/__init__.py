"""Teams of agents: a goal goes through plan, work, review, approval and merge."""
