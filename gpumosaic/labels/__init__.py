"""A Plan's maps applied to a dataset's objects."""
