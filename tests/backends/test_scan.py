"""The kernel that tells whole JPEGs from cut ones."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image
from rendering import device_of

from gpumosaic.backends.cuda.scan import whole_jpegs

END = b"\xff\xd9"


def judged(kernel, files):
    device = device_of(kernel)
    memory = [device.xp.asarray(np.frombuffer(file, np.uint8)) for file in files]
    return whole_jpegs(device, [each.data.ptr for each in memory], np.array(list(map(len, files)))).get().astype(bool)


def jpegs(random, count):
    for _ in range(count):
        size = random.integers(32, 200, 2).tolist()
        pixels = cv2.resize(random.integers(0, 256, (*random.integers(1, 60, 2), 3), np.uint8), size)
        picture, options = Image.fromarray(pixels), {"subsampling": int(random.integers(3))}
        if random.random() < 0.2:
            picture, options = picture.convert("L"), {}
        options |= {"restart_marker_blocks": int(random.choice([0, 0, 1, 7])), "optimize": bool(random.integers(2))}
        picture.save(file := io.BytesIO(), "JPEG", quality=int(random.choice([10, 75, 95, 100])), **options)
        yield file.getvalue()


@pytest.mark.parametrize("seed", range(2))
def test_kernel_tells_every_cut_from_a_whole_file(kernel, seed):
    random = np.random.default_rng(seed)
    files = list(jpegs(random, 60))
    assert judged(kernel, files).all()
    assert judged(kernel, [file[:-2] + bytes(9) + END for file in files]).all()  # as some cameras pad
    cuts = [file[: random.integers(file.index(b"\xff\xda") + 14, len(file) - 3)] for file in files] + [
        file[:-4] for file in files
    ]
    assert not judged(kernel, cuts).any()
    assert not judged(kernel, [cut + END for cut in cuts]).any()
    assert not judged(
        kernel, [cut + file for cut, file in zip(cuts, files, strict=False)]
    ).any()  # a download begun anew


def test_kernel_copes_with_any_bytes(kernel):
    random, files = np.random.default_rng(0), [b"\xff", b"\xff" * 999, b"\xff\xd8\xff\xc4\0\0" * 200]
    assert not judged(kernel, files).any()
    for file in map(bytearray, jpegs(random, 200)):
        for place in random.integers(min(len(file), 700), size=3):
            file[place] = random.choice([0, 255, random.integers(256)])
        files.append(bytes(file))
    assert 0.05 < judged(kernel, files).mean() < 0.8
