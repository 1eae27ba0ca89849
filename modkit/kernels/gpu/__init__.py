"""What NVIDIA's libraries offer through JAX."""

from modkit.kernels.gpu.attention import IMPLEMENTATIONS

__all__ = ["IMPLEMENTATIONS"]
