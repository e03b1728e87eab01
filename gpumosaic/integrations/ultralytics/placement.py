"""Where the loader runs for a model on some device, and with what threads and cache."""

from typing import Any

import torch

from gpumosaic.errors import DeviceError
from gpumosaic.integrations.ultralytics.log import Log
from gpumosaic.machine.devices import resolve_device
from gpumosaic.machine.installation import ON_CPU
from gpumosaic.machine.resources import usable_cores


def placement(model_device: torch.device, args: Any, log: Log, gpu_cache: bool | str = False) -> dict[str, Any]:
    """Arguments of the Loader."""
    device, cores = _device(model_device, log), usable_cores()
    # On these Ultralytics sets workers=0, to spare itself processes. Threads cost nothing like that.
    threads = cores if model_device.type in ("cpu", "mps") else min(max(args.workers, 1), cores)
    # `cache=` offers RAM or disk, so it never becomes a claim on GPU memory.
    cache = _asks_for_ram(args) if device == "cpu" else gpu_cache
    return {"device": device, "threads": threads, "cache": cache, "deterministic": args.deterministic}


def note_unused_cache(options: dict[str, Any], args: Any, log: Log) -> None:
    """`options` are from `placement`."""
    if not options["cache"] and (_asks_for_ram(args) or str(args.cache).lower() == "disk"):
        device = options["device"]
        remedy = 'Pass cache="ram"' if device == "cpu" else 'Set gpu_cache = "8GiB" in a subclass of Trainer'
        log.warning(
            f"cache={args.cache!r} has no effect: images are decoded in every epoch. {remedy} to keep them in the "
            f"memory of {device}."
        )


def layout_for(model: torch.nn.Module) -> str:
    """As the first convolution's weights lie in memory, so that it need not reorder the images."""
    first = next((weight for weight in model.parameters() if weight.dim() == 4), None)
    return "nchw" if first is None or first.is_contiguous() else "nhwc"


def is_short_of_memory(device: str) -> bool:
    """Whether the model has at some time taken over half of this GPU."""
    if device == "cpu":
        return False
    return torch.cuda.max_memory_reserved(device) > torch.cuda.get_device_properties(device).total_memory / 2


def _asks_for_ram(args: Any) -> bool:
    return str(args.cache).lower() in ("true", "ram")


def _device(model_device: torch.device, log: Log) -> str:
    if model_device.type == "cpu":
        return "cpu"
    on_cpu = f"the CPU renders the batches for {model_device}"
    if model_device.type != "cuda" or torch.version.hip:  # ROCm's GPUs go by the name of cuda too
        log.info(f"{on_cpu}, which is no NVIDIA GPU.")
        return "cpu"
    try:
        return resolve_device(model_device)
    except DeviceError as error:
        log.warning(f"{on_cpu}. {str(error).replace(f', {ON_CPU}', '')}")
        return "cpu"
