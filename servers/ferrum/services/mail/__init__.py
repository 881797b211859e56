"""Mailboxes for agents."""
