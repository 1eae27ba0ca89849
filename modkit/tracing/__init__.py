"""Trace points: a record of each layer's call, its kernels, and why anything was compiled."""

from modkit.tracing.events import Call, Event, Kernel, Note
from modkit.tracing.log import Log
from modkit.tracing.recording import trace
from modkit.tracing.texts import text

__all__ = ["Call", "Event", "Kernel", "Log", "Note", "text", "trace"]
