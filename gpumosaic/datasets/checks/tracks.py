"""Darknet's track ids, which tell the same object from others across an image's augmented copies."""

import os
from collections.abc import Sequence

import numpy as np

_IDS_PER_FILE = 4000
_PATHS_PER_CHUNK = 4096  # bounds the padded matrix of path bytes


def track_ids(label_files: Sequence[str], images: np.ndarray, by_image: np.ndarray) -> np.ndarray:
    """(rows,) int32 for rows that belong to `images`, and that `by_image` sorts by them without reordering a file."""
    owners = images[by_image]
    ids = np.empty(len(images), np.int32)
    ids[by_image] = _first_track_ids(label_files)[owners] + np.arange(len(owners)) - np.searchsorted(owners, owners)
    return ids


def _first_track_ids(label_files: Sequence[str]) -> np.ndarray:
    """(n,) int32 id of each file's first box: 4000 x (djb2 of its path, modulo 4000). Later boxes count up from it."""
    hashes = np.full(len(label_files), 5381, np.uint64)
    for start in range(0, len(label_files), _PATHS_PER_CHUNK):
        chunk = slice(start, start + _PATHS_PER_CHUNK)
        padded = np.array([os.fsencode(path) for path in label_files[chunk]])
        for byte in padded.view(np.uint8).reshape(len(padded), -1).T:
            hashes[chunk] = np.where(byte, hashes[chunk] * np.uint64(33) + byte, hashes[chunk])
    return (hashes % _IDS_PER_FILE * _IDS_PER_FILE).astype(np.int32)
