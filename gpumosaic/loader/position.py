"""The rules for which batch comes next."""

import logging
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

log = logging.getLogger("gpumosaic")

SUSPICIOUS_LOOKS = 100


class Place(NamedTuple):
    epoch: int = 0
    step: int = 0  # batches of that epoch already handed over
    stays: bool = True  # the next loop goes on from here; otherwise it takes the next epoch
    restored: bool = False  # from a checkpoint, and no batch has been handed over since

    @property
    def next_loop(self) -> tuple[int, int]:
        return (self.epoch, self.step) if self.stays else (self.epoch + 1, 0)


@dataclass
class Position:
    """A look is a loop that asks for one batch only. Where processes share the epochs, it must use up nothing."""

    place: Place = Place()  # noqa: RUF009
    _before_looks: Place | None = None  # while every loop since has been a look
    _looks: int = 0
    _loop: object = None  # marks the one loop that may advance

    @property
    def epoch(self) -> int:
        return self.place.next_loop[0] if self.place.restored else self.place.epoch

    def next_loop(self, shared: bool) -> tuple[int, int]:
        """The epoch and step at which a new loop would begin."""
        return ((shared and self._before_looks) or self.place).next_loop

    def loop(self, steps_per_epoch: int, shared: bool) -> Generator[tuple[int, int], None, None]:
        """The epoch with each of its remaining steps. Call `advance` for each that is handed over."""
        epoch, first = self.next_loop(shared)
        self._loop, self._before_looks = (mark := object()), self._before_looks or self.place
        try:
            for step in range(first, steps_per_epoch):
                yield epoch, step
                if self._loop is not mark:
                    raise RuntimeError("This loop cannot go on: the loader was since closed, moved or iterated anew.")
                self._before_looks, self._looks = None, 0
            self._move(Place(epoch + 1))
        finally:
            if shared and self._loop is mark and self._before_looks:
                self._undo_look(self._before_looks)

    def _undo_look(self, place: Place) -> None:
        self._move(place)
        self._looks += 1
        if self._looks == SUSPICIOUS_LOOKS:
            log.warning("Among several ranks, next(iter(loader)) gives the same batch every time: keep the iterator.")

    def _move(self, place: Place) -> None:
        self.place, self._before_looks, self._loop = place, None, None

    def advance(self, epoch: int, step: int) -> None:
        self.place = Place(epoch, step + 1, stays=False)

    def end_loop(self) -> None:
        self._loop = None

    def set_epoch(self, epoch: int) -> None:
        place = self._before_looks or self.place
        self._looks = 0
        self._move(place._replace(stays=True) if place.restored and place.epoch == epoch else Place(epoch))

    def restore(self, epoch: int, step: int, steps_per_epoch: int) -> None:
        """After an epoch's last batch the next loop is the next epoch, unless `set_epoch` asks for this one's rest."""
        self._move(Place(epoch, step, stays=step < steps_per_epoch, restored=True))
