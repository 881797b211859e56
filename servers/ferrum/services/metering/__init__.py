"""The metering server: usage, exact costs and budgets."""
