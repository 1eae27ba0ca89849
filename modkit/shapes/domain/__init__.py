"""The values that the checker computes with: sizes, arrays, objects, and its report."""
