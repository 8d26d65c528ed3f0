"""Several ranks train copies of the user's parts. A run stops if they and the originals differ."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch

from alexnet.custom.fingerprints import differing_parts, weights_fingerprint
from alexnet.custom.parts import Identity, Parts
from alexnet.errors import require
from alexnet.jobs.own_code import probe_of
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.records import Fingerprints
from alexnet.training.callbacks import Callback, notify
from alexnet.training.config import RunConfig


def require_a_true_copy(
    copies: Parts, config: RunConfig, classes: list[str], identity: Identity, device: torch.device
) -> None:
    found = probe_of(copies, config, classes, device).fingerprints(of_net=bool(identity.own_net))
    differing = set(differing_parts(identity.fingerprints, found)) & found.keys()
    require(
        not differing,
        f"A rank's copy of the {' and the '.join(sorted(differing))} gives other results than "
        "yours. It may read a variable of a module that you import, which is not sent along.\n"
        "Give it all that it reads as arguments or attributes, or use parallel=single.",
    )


class CallbackGuard:
    """Calls the user's callbacks, and keeps the net that they can see up to date."""

    def __init__(
        self, parts: Parts, callbacks: Sequence[Callback], config: RunConfig, classes: list[str]
    ) -> None:
        self._model, self._callbacks = parts.model, callbacks
        self._new_probe = partial(probe_of, parts, config, classes)
        self._last = RunFolder(str(config.run_dir)).last

    def __enter__(self) -> Self:
        self._sent, self._weights = self._fingerprints(), self._checksum()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not failure:
            self._require_unchanged()

    def notify(self, event: str, record: Any) -> bool:
        if event != "on_epoch_end":
            return notify(self._callbacks, event, record)
        if self._model is not None:
            if self._checksum() != self._weights:
                self._require_unchanged()
            Checkpoint.load(self._last).load_into(self._model.eval())
            self._weights = self._checksum()
        stops = notify(self._callbacks, event, record)
        self._require_unchanged()
        return stops

    def _require_unchanged(self) -> None:
        changed = differing_parts(self._sent, self._fingerprints())
        changed += ["net's weights"] * (self._checksum() != self._weights)
        require(
            not changed,
            f"A callback has changed the {' and the '.join(changed)}, but the ranks train copies, "
            "which would miss that.\nUse parallel=single.",
        )

    def _fingerprints(self) -> Fingerprints:
        return self._new_probe().fingerprints(of_net=self._model is not None)

    def _checksum(self) -> list[float]:
        return [] if self._model is None else weights_fingerprint(self._model.state_dict())
