"""Decoding with OpenCV and nothing else, which bounds every route that decodes on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import cv2
import numpy as np

from gpumosaic.bench.streams import call_stream
from gpumosaic.bench.timing import Stream
from gpumosaic.datasets import Dataset

FILES_IN_MEMORY = 1024


def decoding_stream(data: Dataset, count: int, threads: int = 1, name: str = "`cv2.imdecode` alone") -> Stream:
    """`count` files at a time for each thread."""
    files, pool = [np.fromfile(path, np.uint8) for path in data.paths[:FILES_IN_MEMORY]], ThreadPoolExecutor(threads)

    def decode(source) -> None:
        for file in islice(source, count):
            cv2.imdecode(file, cv2.IMREAD_COLOR)

    sources, images = [cycle(files) for _ in range(threads)], count * threads
    return call_stream(name, lambda: list(pool.map(decode, sources)), images, decodes=images)
