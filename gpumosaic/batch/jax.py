"""Arrays as JAX takes them."""

import jax

from gpumosaic.arrays import Array, as_dtype


def as_jax(array: Array) -> jax.Array:
    if isinstance(array, jax.Array):
        return array
    if str(array.dtype).endswith("int64") and not jax.config.jax_enable_x64:
        # JAX would narrow it on a stream of its own, while the source is already free to be overwritten.
        array = as_dtype(array, "int32")
    return jax.dlpack.from_dlpack(array)
