"""Arrays as JAX takes them."""

from functools import cache

import jax

from gpumosaic.arrays import Array, as_dtype, library_of
from gpumosaic.errors import DeviceError


@cache
def _has_gpu() -> bool:
    try:
        return bool(jax.devices("cuda"))
    except RuntimeError:
        return False


def as_jax(array: Array) -> jax.Array:
    if isinstance(array, jax.Array):
        return array
    if library_of(array) == "cupy" and not _has_gpu():
        raise DeviceError(
            'This JAX has no CUDA support: run `pip install "jax[cuda13]"` (or cuda12), or pass device="cpu".'
        )
    if str(array.dtype).endswith("int64") and not jax.config.jax_enable_x64:
        # JAX would narrow it on a stream of its own, while the source is already free to be overwritten.
        array = as_dtype(array, "int32")
    return jax.dlpack.from_dlpack(array)
