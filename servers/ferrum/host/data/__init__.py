"""All that the servers store, as a whole. It needs none of them to be running."""
