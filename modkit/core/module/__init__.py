"""``Module``, with its hooks and its checks on attributes."""
