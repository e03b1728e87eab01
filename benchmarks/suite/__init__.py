"""The parts of benchmarks/run.py. Importing them fills PARTS, in the order of the page."""

from suite import cpu, gpu, host, stress, sweep  # noqa: F401
from suite.part import PARTS

__all__ = ["PARTS"]
