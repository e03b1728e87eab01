"""Train torchvision's SSDlite on mosaic batches. Run it again and it goes on from its checkpoint.

python examples/train_torchvision.py [DATA]
torchrun --nproc-per-node 2 examples/train_torchvision.py [DATA]
"""

import argparse
import os
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

import gpumosaic as gm
from gpumosaic.datasets.shapes import demo_dataset


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", help="a dataset (default: generated shapes)")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch", type=int, default=16, help="images in a step, over all processes")
    parser.add_argument("--checkpoint", type=Path, default=Path("runs/ssdlite.pt"))
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    parser.add_argument("--stop-at", type=int, help="save and stop after this step")
    return parser.parse_args()


def train(loader: gm.Loader, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(num_classes=len(loader.data.names) + 1, weights_backbone=None)
    model.to(loader.device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)
    parts = {"model": model, "optimiser": optimiser, "loader": loader}
    step, last_step = 0, options.stop_at or options.epochs * len(loader)
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, map_location="cpu")
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    network = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    while step < last_step:
        for batch in loader:
            loss: torch.Tensor = sum(network(*batch.targets("torchvision")).values())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            step += 1
            if loader.rank == 0 and (step % options.save_every == 0 or step % len(loader) == 0 or step == last_step):
                save({name: part.state_dict() for name, part in parts.items()} | {"step": step}, options.checkpoint)
                print(f"epoch {loader.epoch} step {step} loss {loss.item():.3f}", flush=True)
            if step == last_step:
                break


def save(state: dict[str, object], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")  # a kill while writing must not cost the previous checkpoint
    torch.save(state, unfinished)
    unfinished.replace(path)


def main() -> None:
    options = parse_arguments()
    processes = int(os.environ.get("WORLD_SIZE", 1))
    if options.batch % processes or options.batch < 2 * processes:  # batch norm needs two images
        raise SystemExit(f"--batch must be a multiple of {processes}, and at least {2 * processes}.")
    with (
        nullcontext(options.data) if options.data else demo_dataset() as data,
        gm.Loader(data, gm.Yolo(size=320), batch_size=options.batch // processes) as loader,
    ):
        if loader.device != "cpu":
            torch.cuda.set_device(loader.device)
        if processes > 1:
            dist.init_process_group("gloo" if loader.device == "cpu" else "nccl")
        train(loader, options)
    if processes > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
