"""A loader's place in the run, as it goes into checkpoints."""

import warnings
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields, replace
from typing import Any, Self

from gpumosaic.arguments import whole
from gpumosaic.arrays import ceil_div

STATE_FORMAT = 1


@dataclass(frozen=True)
class State:
    seed: int
    epoch: int
    step: int  # batches of that epoch already handed over
    global_batch: int
    images: int
    fingerprint: str
    listing: str | None
    order: str | None = None  # what the order depends on, beyond the seed; saved only if there is such a thing

    def to_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in asdict(self).items() if name != "order" or value}
        return {"format": STATE_FORMAT, **values}

    def check_global_batch(self, global_batch: int) -> None:
        if global_batch != self.global_batch:
            raise ValueError(
                f"The state is from a global batch of {self.global_batch}, and this loader's is {global_batch}. Keep "
                "batch_size * world_size the same and load it after the launcher has started, or start at an epoch "
                "with set_epoch()."
            )

    def restored(self, saved: Any) -> Self:
        """The state that `saved` holds, if it can continue the run that this one describes."""
        if not isinstance(saved, Mapping) or "format" not in saved:
            raise ValueError("This is not a loader's state: pass what state_dict() returned.")
        if saved["format"] != STATE_FORMAT:
            raise ValueError(f"The state has format {saved['format']!r}, which needs a newer gpumosaic.")
        if missing := [field.name for field in fields(self) if field.name not in saved and field.default is MISSING]:
            raise ValueError(f"The state lacks {', '.join(missing)}: pass all that state_dict() returned.")
        state = type(self)(**{field.name: saved[field.name] for field in fields(self) if field.name in saved})
        mended = state.listing is not None and state.listing == self.listing and state.images != self.images
        if state.fingerprint != self.fingerprint and not mended:
            raise ValueError(
                f"The state is from another list of images ({state.images} then, {self.images} now; their names, "
                "sizes and order count). Open the same dataset, or start at an epoch with set_epoch()."
            )
        if state.order != self.order and not (mended and state.order and self.order):
            raise ValueError(
                "The state is from another order of the images: pass the same weights and rect, or start at an epoch "
                "with set_epoch()."
            )
        state.check_global_batch(self.global_batch)
        whole("The state's seed", state.seed, high=2**64 - 1)
        whole("The state's epoch", state.epoch)
        whole("The state's step", state.step, high=ceil_div(state.images, state.global_batch))
        if not mended:
            return state
        warnings.warn(
            f"Of the same listed images, {state.images} were usable when the state was saved and {self.images} are "
            "now. The run goes on from the same epoch and step, but with other batches than it would have had.",
            stacklevel=3,
        )
        return replace(state, step=min(state.step, ceil_div(self.images, self.global_batch)))
