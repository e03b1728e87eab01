"""The CUDA back end: DALI decodes, kernels render. Importing it imports neither CuPy nor DALI."""

from gpumosaic.backends.cuda.backend import CudaBackend
from gpumosaic.backends.cuda.device import Device

__all__ = ["CudaBackend", "Device"]
