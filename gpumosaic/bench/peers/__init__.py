"""Other loaders, as streams to be timed."""
