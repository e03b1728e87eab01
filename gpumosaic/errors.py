"""The errors that a user is meant to read."""


class DatasetError(Exception):
    """The dataset is unusable or ambiguous. The message names the file, the cause and the remedy."""


class DeviceError(RuntimeError):
    """The requested device cannot be used. The message gives the remedy."""


def is_out_of_memory(error: Exception) -> bool:
    """OpenCV says so only in its message: its error's `code` is a class attribute, which all threads share."""
    return isinstance(error, MemoryError) or "(-4:Insufficient memory)" in str(error) or str(error) == "std::bad_alloc"
