"""A training loop that writes down its batches: torchrun_worker.py DATA FOLDER [STEP_TO_DIE_AT]."""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import gpumosaic as gm

GLOBAL_BATCH = 4
EPOCHS = 2


def make_loader(data, processes=1):
    return gm.Loader(data, gm.Yolo(size=(64, 48), mixup=0.5), GLOBAL_BATCH // processes, seed=3, device="cpu")


def digests(batch):
    """One for each image, of its index, pixels and labels without their padding."""
    images, boxes, classes, indices = map(np.asarray, (batch.images, batch.boxes, batch.classes, batch.indices))
    parts = [(indices[i], images[i], boxes[i, :count], classes[i, :count]) for i, count in enumerate(batch.host_counts)]
    return [hashlib.sha256(b"".join(part.tobytes() for part in image)).hexdigest()[:12] for image in parts]


def undisturbed_run(data, epochs=EPOCHS):
    with make_loader(data) as loader:
        return [digests(batch) for _ in range(epochs) for batch in loader]


def global_digests(batch):
    import torch.distributed as dist

    shares = [None] * dist.get_world_size()
    dist.all_gather_object(shares, digests(batch))
    return [digest for share in shares for digest in share]


def main(data, folder, last_step=None):
    import torch.distributed as dist

    loader = make_loader(data, int(os.environ["WORLD_SIZE"]))
    dist.init_process_group("gloo")
    checkpoint, seen = Path(folder, "checkpoint.json"), []
    if checkpoint.exists():
        saved = json.loads(checkpoint.read_text())
        seen = saved["seen"]
        loader.load_state_dict(saved["loader"])
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            seen.append(global_digests(batch.torch()))
            if loader.rank == 0:
                checkpoint.write_text(json.dumps({"seen": seen, "loader": loader.state_dict()}))
            dist.barrier()
            if str(len(seen)) == last_step:
                os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
