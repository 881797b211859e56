"""What runs a machine. A driver knows nothing of records, quotas or the table of moves."""
