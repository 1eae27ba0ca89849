"""Type annotations at run time, read as mypy reads them: for the traits and ``AnyModule``."""
