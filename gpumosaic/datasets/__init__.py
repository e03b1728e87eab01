"""One reader per format, all ending in one `Dataset`."""

from gpumosaic.datasets.dataset import Dataset, Sample
from gpumosaic.datasets.formats.splits import MissingSplit
from gpumosaic.datasets.instances import Instances, Outlines
from gpumosaic.datasets.merging import concat
from gpumosaic.datasets.opening import open_dataset
from gpumosaic.datasets.problems import DatasetWarning, Problem

__all__ = [
    "Dataset",
    "DatasetWarning",
    "Instances",
    "MissingSplit",
    "Outlines",
    "Problem",
    "Sample",
    "concat",
    "open_dataset",
]
