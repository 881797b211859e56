"""The payments server: AP2 mandates that an agent can use and cannot exceed."""
