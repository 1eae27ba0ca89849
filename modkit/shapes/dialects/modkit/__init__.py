"""modkit."""
