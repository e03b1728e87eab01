"""Timing endless sources of batches, alone or in turns."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from statistics import median

import psutil
from tqdm import tqdm

IDLE_CORES = 0.2
IDLE_POLL, IDLE_POLLS = 0.05, 200  # seconds, and how many of them at most
LEAST_BURSTS = 2  # in one timing


@dataclass(frozen=True)
class Pace:
    """Each figure is the median of `repeats` timings, each at least `seconds` long."""

    seconds: float = 0.6
    repeats: int = 5


@dataclass(frozen=True)
class Stream:
    name: str
    batches: Iterator[tuple[int, int]]  # makes a batch, and gives its number of images and of decodes
    wait: Callable[[], None] = lambda: None  # until the device has done all that is queued
    ahead: int = 1  # batches to discard after a pause, so that none made meanwhile is timed
    warm_up: int = 0  # further ones to discard at the start
    processes: int = 0  # workers that each make whole batches, which therefore arrive in bursts
    held: Callable[[], int | None] = lambda: None  # bytes of decoded images
    close: Callable[[], None] = lambda: None


@dataclass
class Rate:
    """Rates are in images/s. The totals cover the timings, not the warm-up."""

    name: str
    first_batch_seconds: float
    warm_up_images: int
    cold: float  # from the start to the end of the warm-up
    timings: list[float] = field(default_factory=list)
    images: int = 0
    decodes: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    memory_held: int | None = None

    @property
    def steady(self) -> float:
        return median(self.timings)

    @property
    def cores(self) -> float:
        return self.cpu_seconds / self.seconds

    @property
    def decodes_per_image(self) -> float:
        return self.decodes / self.images

    def over(self, other: "Rate") -> float:
        """How many times as fast as `other`, turn by turn, which cancels a drift in the machine's speed."""
        return median(ours / theirs for ours, theirs in zip(self.timings, other.timings, strict=True))

    def to_dict(self) -> dict[str, object]:
        return vars(self) | {name: getattr(self, name) for name in ("steady", "cores", "decodes_per_image")}

    def __str__(self) -> str:
        form = ",.1f" if self.steady < 100 else ",.0f"
        spread = f" ({min(self.timings):{form}} to {max(self.timings):{form}})"
        return f"{self.steady:{form}}{spread if len(self.timings) > 1 else ''}"


def _cpu_seconds(with_children: bool) -> float:
    seconds = time.process_time()
    for child in psutil.Process().children(recursive=True) if with_children else ():
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds


def _warmed_up(stream: Stream) -> Rate:
    gc.collect()  # a forked worker that collected this process's CUDA objects would crash
    start = time.perf_counter()
    images, _ = next(stream.batches)
    stream.wait()
    first = time.perf_counter() - start
    for _ in tqdm(range(1, stream.warm_up + stream.ahead), f"Warming up {stream.name}", disable=None, leave=False):
        images += next(stream.batches)[0]
    stream.wait()
    return Rate(stream.name, first, images, images / (time.perf_counter() - start))


def _time_once(stream: Stream, rate: Rate, seconds: float) -> None:
    burst, images, batches = max(stream.processes, 1), 0, 0
    stream.wait()
    start, cpu_start = time.perf_counter(), _cpu_seconds(bool(stream.processes))
    while batches % burst or batches < LEAST_BURSTS * burst or time.perf_counter() - start < seconds:
        made, decodes = next(stream.batches)
        images, batches = images + made, batches + 1
        rate.decodes += decodes
    stream.wait()
    elapsed = time.perf_counter() - start
    rate.cpu_seconds += _cpu_seconds(bool(stream.processes)) - cpu_start
    rate.timings.append(images / elapsed)
    rate.images += images
    rate.seconds += elapsed
    if (held := stream.held()) is not None:
        rate.memory_held = max(held, rate.memory_held or 0)


def _let_rest(stream: Stream) -> None:
    """Wait while it refills its queue, or that work would slow the next in turn."""
    for _ in range(IDLE_POLLS):
        before = _cpu_seconds(bool(stream.processes))
        time.sleep(IDLE_POLL)
        if _cpu_seconds(bool(stream.processes)) - before < IDLE_CORES * IDLE_POLL:
            break
    stream.wait()


def race(streams: Sequence[Stream], pace: Pace) -> list[Rate]:
    """Time the streams in turns, each with the machine to itself, then close them."""
    rates: list[Rate] = []
    in_turns = len(streams) > 1
    with ExitStack() as stack:
        for stream in streams:
            stack.callback(stream.close)
        bar = stack.enter_context(tqdm(total=pace.repeats * len(streams), disable=None, leave=False))
        for repeat in range(pace.repeats):
            for place, stream in enumerate(streams):
                if not repeat:
                    rates.append(_warmed_up(stream))
                elif in_turns:
                    for _ in range(stream.ahead):
                        next(stream.batches)
                _time_once(stream, rates[place], pace.seconds)
                bar.set_description(f"Timing {stream.name}", refresh=False)
                bar.update()
                if in_turns:
                    _let_rest(stream)
    return rates


def measure(stream: Stream, pace: Pace) -> Rate:
    return race([stream], pace)[0]
