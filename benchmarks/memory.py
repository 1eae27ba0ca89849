"""This process's resident memory. It needs Linux and glibc."""

import ctypes
import gc
import re
from pathlib import Path


def resident(field: str) -> int:
    """The bytes under that name in /proc/self/status."""
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def reset_peak() -> None:
    gc.collect()  # JAX lets go of NumPy's memory only later
    # As in a new process, no call gets the heap that another has freed, which would also hide
    # its peak.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
