"""Reading the loader's settings from a darknet cfg file."""

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from gpumosaic.arguments import MAX_SIDE, ArgumentError, whole

MAX_BYTES = 16 << 20
NET_SECTIONS = ("[net]", "[network]")
DETECTOR_SECTIONS = ("[yolo]", "[Gaussian_yolo]", "[region]")

# Darknet's defaults, whose type is also the type it reads. None marks a whole number that stays unset when absent.
NET_DEFAULTS: dict[str, Any] = {
    **{"batch": 1, "subdivisions": 1, "time_steps": 1, "sequential_subdivisions": None, "max_batches": None},
    **{"flip": True, "hue": 0.0, "saturation": 1.0, "exposure": 1.0, "blur": 0, "gaussian_noise": 0},
    **{"letter_box": False, "mosaic": False, "mosaic_bound": True, "mixup": False, "cutmix": False, "resize_step": 32},
    **{"track": False, "augment_speed": 2},
    **{"contrastive": False, "contrastive_jit_flip": False, "contrastive_color": False},
}
DETECTOR_DEFAULTS: dict[str, Any] = {"classes": 20, "jitter": 0.2, "resize": 1.0, "max": None, "random": 0.0}

# Darknet reads a number up to the first character that does not fit, and ignores the rest.
WHOLE = re.compile(r"[+-]?\d{1,18}")
REAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# Where that rest is more of the number (0,3 or 6,000 or 6O8), it silently trains with another value than was meant.
CUT_SHORT = re.compile(r"\.0*[1-9]|[eE][+-]\d|[,\w]?\d")

R = TypeVar("R")


@dataclass
class Section:
    path: Path
    name: str
    entries: dict[str, tuple[int, str]] = field(default_factory=dict)  # key: line, text

    def fault(self, key: str, cause: str) -> ValueError:
        line, text = self.entries[key]
        return ValueError(f"{self.path}:{line}: {key}={text}: {cause}")

    def read(self, key: str, default: Any) -> Any:
        if key not in self.entries:
            return default
        text, real = self.entries[key][1], isinstance(default, float)
        match = (REAL if real else WHOLE).match(text)
        if not match or CUT_SHORT.match(text, match.end()):
            raise self.fault(key, "write a number, with a point for decimals." if real else "write a whole number.")
        if real:
            return float(match[0])
        return int(match[0]) != 0 if isinstance(default, bool) else int(match[0])

    def read_required(self, key: str) -> int:
        if key not in self.entries:
            raise ValueError(f"{self.path}: {self.name} has no {key}. Add it, as darknet needs it too.")
        return whole(key, self.read(key, None), 1, MAX_SIDE)


def _sections(path: Path) -> list[Section]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: over {MAX_BYTES >> 20} MiB, so not a cfg file. Were the weights given instead?")
    # Keys and values are ASCII, so a comment in any 8-bit encoding does no harm.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    sections: list[Section] = []
    for number, raw in enumerate(text.split("\n"), 1):
        line = "".join(raw.split())
        if not line or line[0] in "#;":
            continue
        if line[0] == "[":
            sections.append(Section(path, line.partition("]")[0] + "]"))
        elif not sections:
            break
        elif "=" in line:
            key, _, value = line.partition("=")
            sections[-1].entries.setdefault(key, (number, value))
        else:
            warnings.warn(f"{path}:{number}: not key=value, so ignored, as by darknet.", stacklevel=4)
    if not sections or sections[0].name not in NET_SECTIONS:
        raise ValueError(f"{path}: does not start with [net]. Give a darknet cfg file, saved as UTF-8.")
    return sections


def read_cfg(path: str | os.PathLike[str], make: Callable[..., R], changes: dict[str, Any]) -> R:
    """Call `make` with the file's settings, `changes` applied."""
    if sides := changes.keys() & {"width", "height"}:
        raise ValueError(f"There is no field {sides.pop()}: pass size=(width, height).")
    net, *others = _sections(Path(path))
    detectors = [section for section in others if section.name in DETECTOR_SECTIONS]
    if not detectors:
        raise ValueError(f"{path}: has no {', '.join(DETECTOR_SECTIONS)} section. Give a detector's cfg file.")
    settings = {key: net.read(key, default) for key, default in NET_DEFAULTS.items()}
    settings |= {key: detectors[-1].read(key, default) for key, default in DETECTOR_DEFAULTS.items()}
    for key, zero_means in (("saturation", 1.0), ("exposure", 1.0), ("max_batches", None)):
        settings[key] = settings[key] or zero_means
    if settings.pop("cutmix"):
        cause = "ignored, and mixup with it: darknet has no cutmix for detectors."
        warnings.warn(str(net.fault("cutmix", cause)), stacklevel=3)
        settings["mixup"] = False
    if settings["mixup"] and "mixup" not in changes and changes.get("mosaic", settings["mosaic"]):
        warnings.warn(str(net.fault("mixup", "ignored, as darknet does where mosaic is on.")), stacklevel=3)
        settings["mixup"] = False
    try:
        size = net.read_required("width"), net.read_required("height")
        return make(**{"size": size, "channels": net.read_required("channels"), **settings, **changes})
    except ArgumentError as error:
        section = detectors[-1] if error.name in DETECTOR_DEFAULTS else net
        if error.name in changes:
            raise
        if error.name not in section.entries:
            raise ValueError(f"{path}: {error}") from error
        raise section.fault(error.name, str(error)) from error
