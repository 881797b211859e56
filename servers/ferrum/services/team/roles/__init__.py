"""Who plays a role, what they are asked, and what they must answer."""
