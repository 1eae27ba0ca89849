"""Answers questions about modules and their ``forward`` at run time."""
