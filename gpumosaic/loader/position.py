"""The rules for which batch comes next."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Position:
    epoch: int = 0
    step: int = 0  # batches of that epoch already handed over
    _stays: bool = True  # the next loop goes on from here; otherwise it takes the next epoch
    _restored: bool = False  # from a checkpoint, and no loop has begun since
    _loop: object = None  # marks the one loop that may advance

    def next_loop(self) -> tuple[int, int]:
        """The epoch and step at which a new loop would begin."""
        return (self.epoch, self.step) if self._stays else (self.epoch + 1, 0)

    def loop(self, steps_per_epoch: int) -> Iterator[int]:
        """The steps of one epoch, counted from the start of the run. Call `advance` for each that is handed over."""
        self.epoch, self.step = self.next_loop()
        self._stays = self._restored = False
        self._loop = mark = object()
        while self.step < steps_per_epoch:
            yield self.epoch * steps_per_epoch + self.step
            if self._loop is not mark:
                raise RuntimeError("This loop cannot go on: the loader was since closed, moved or iterated anew.")
        self.epoch, self.step, self._stays = self.epoch + 1, 0, True

    def advance(self) -> None:
        self.step += 1

    def end_loop(self) -> None:
        self._loop = None

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch or not self._restored:
            self.epoch, self.step, self._restored = epoch, 0, False
        self._stays, self._loop = True, None

    def restore(self, epoch: int, step: int, steps_per_epoch: int) -> None:
        """After an epoch's last batch the next loop is the next epoch, unless `set_epoch` asks for this one's rest."""
        self.epoch, self.step = epoch, step
        self._stays, self._restored, self._loop = step < steps_per_epoch, True, None
