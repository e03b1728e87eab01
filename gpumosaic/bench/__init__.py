"""Measuring a loader, its stages and its peers: what `gpumosaic bench` and benchmarks/ share."""
