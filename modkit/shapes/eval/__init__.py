"""The interpreter: Python's semantics over values that are only partly known."""
