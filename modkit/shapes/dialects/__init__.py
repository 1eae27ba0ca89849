"""What the checker knows of each library. A file or folder here is named after its package."""
