"""Walks over a model: its names, its copies, and what compiled code depends on."""
