"""The errors that a user is meant to read."""


class DatasetError(Exception):
    """The dataset is unusable or ambiguous. The message names the file, the cause and the remedy."""


class DeviceError(RuntimeError):
    """The requested device cannot be used. The message gives the remedy."""
