"""A loader's place in the run, as it goes into checkpoints."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from gpumosaic.arguments import whole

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

    def to_dict(self) -> dict[str, Any]:
        return {"format": STATE_FORMAT, **asdict(self)}

    def restored(self, saved: Any) -> Self:
        """The state that `saved` holds, if it can continue the run that this one describes."""
        if not isinstance(saved, Mapping) or "format" not in saved:
            raise ValueError("This is not a loader's state: pass what state_dict() returned.")
        if saved["format"] != STATE_FORMAT:
            raise ValueError(f"The state has format {saved['format']!r}, which needs a newer gpumosaic.")
        if missing := [field.name for field in fields(self) if field.name not in saved]:
            raise ValueError(f"The state lacks {', '.join(missing)}: pass all that state_dict() returned.")
        state = type(self)(**{field.name: saved[field.name] for field in fields(self)})
        mended = state.listing is not None and state.listing == self.listing and state.images != self.images
        if state.fingerprint != self.fingerprint and not mended:
            raise ValueError(
                f"The state is from another list of images ({state.images} then, {self.images} now; their names, "
                "sizes and order count). Open the same dataset, or start at an epoch with set_epoch()."
            )
        if state.global_batch != self.global_batch:
            raise ValueError(
                f"The state is from a global batch of {state.global_batch}, and this loader's is {self.global_batch}. "
                "Keep batch_size * world_size the same, or start at an epoch with set_epoch()."
            )
        whole("The state's seed", state.seed, high=2**64 - 1)
        whole("The state's epoch", state.epoch)
        whole("The state's step", state.step, high=-(-state.images // state.global_batch))
        if not mended:
            return state
        warnings.warn(
            f"Of the same listed images, {state.images} were usable when the state was saved and {self.images} are "
            "now. The run goes on from the same epoch and step, but with other batches than it would have had.",
            stacklevel=3,
        )
        return replace(state, step=min(state.step, -(-self.images // self.global_batch)))
