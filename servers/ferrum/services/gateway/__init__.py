"""An HTTP gateway, and what Ferrum adds to it."""
