"""The programs that run the checker without mypy: the command and the language server."""
