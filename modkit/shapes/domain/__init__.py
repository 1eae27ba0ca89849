"""The values that the checker computes with: sizes, arrays, objects, and its report.

Terms used throughout the checker:

- A *run* stands for any number of items in a sequence: a `Many`, or a `Variadic` in a shape.
- A size is *lost*, or *vague*, if its symbol has no origin. Nothing is concluded from it.
- A *path* is one way through the conditions that the checker cannot decide.
- A *round* is one iteration of a loop.
- *Library* code is source that is read as a rule, such as ``modkit.nn``. It is never blamed.
"""
