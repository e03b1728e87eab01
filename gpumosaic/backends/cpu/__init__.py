"""The CPU back end: OpenCV on threads."""

from gpumosaic.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
