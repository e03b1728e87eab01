"""The stages behind a loader, which run ahead of it."""
