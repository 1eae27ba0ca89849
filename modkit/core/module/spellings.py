"""Moved to error_hints.py."""

from modkit.core.module.error_hints import advising as advising
