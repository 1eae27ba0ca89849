"""What the interpreter remembers while it runs: the heap, the call stack, facts and findings."""
