"""Passes over a whole traced program that save time on a CPU and change no result."""
