"""Compiles a function of a module, and compiles it again when something that it read changes."""
