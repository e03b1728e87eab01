"""One step's arrays, and their hand-off to frameworks."""
