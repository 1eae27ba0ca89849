"""Chooses an operation's implementation, and runs it."""
