"""A folder holds one experiment, so a run resumes only as the same one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, asdict, fields
from itertools import zip_longest

from torch import Tensor

from alexnet.custom.fingerprints import differing_parts
from alexnet.custom.parts import Identity
from alexnet.data.config import IMAGE_KEYS
from alexnet.data.dataset import Dataset
from alexnet.data.packs.cache import Cache
from alexnet.data.record import DataRecord, differences
from alexnet.data.seen import its_pack
from alexnet.data.sources.folder.tree import setting
from alexnet.errors import UserError, require
from alexnet.model.nets import BuiltInNet
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.settings.fields import flatten
from alexnet.training.config import DEFINING_KEYS, RunConfig
from alexnet.training.starting_state import schedule_of

logger = logging.getLogger(__name__)

STARTING_WEIGHTS = "starting weights"  # the fingerprint of `train.init_from`
PASS_THE_SAME = "Pass the same to alexnet.fit"

State = Mapping[str, Tensor]


def check_same_settings(config: RunConfig, own_parts: dict[str, str], saved: Checkpoint) -> None:
    was, now = dict(saved.own_parts), dict(own_parts)
    # A stored run without fingerprints may have had a random transform, which is `augment` now.
    if not saved.fingerprints and "transform" in was and now.pop("augment", ""):
        now["transform"] = was["transform"]
    found = [
        f"the {part}: was {was.get(part, 'built-in')}, now {now.get(part, 'built-in')}"
        for part in was | now
        if was.get(part) != now.get(part)
    ]
    _refuse(config, found, PASS_THE_SAME)
    _refuse(config, _differences(config, saved, DEFINING_KEYS))


def check_same_start(config: RunConfig, weights: list[float] | None, saved: Checkpoint) -> None:
    """`weights` is the fingerprint of `train.init_from`, if that file still exists."""
    was, now = saved.config["train"]["init_from"], config.train.init_from
    known = saved.fingerprints.get(STARTING_WEIGHTS)
    if weights == known if weights and known else was == now:
        return
    if was == now:
        _refuse(config, [f"train.init_from: {now} holds other weights now"], "Move that file away")
    _refuse(config, [f"train.init_from: was {was}, now {now}"])


def check_same_parts(
    config: RunConfig, now: Identity, saved: Checkpoint, model: object, states: Mapping[str, State]
) -> None:
    """`states` has those of the user's functions, and the net's `frozen` weights and masks."""
    layers = ((each or "built-in").splitlines() for each in (saved.own_net, now.own_net))
    pairs = zip_longest(*layers, fillvalue="no further layer")
    found = [f"the net: was {a}, now {b}" for a, b in pairs if a != b][:1]
    if saved.fingerprints:
        differing = differing_parts(saved.fingerprints, now.fingerprints)
        # An object is still the same one if the run itself has brought it into its present state.
        stored = {"frozen": saved.model} | saved.part_states
        moved_on = tuple(
            part
            for part, state in states.items()
            if f"{part} weights" in differing and _is_within(state, stored.get(part, {}))
        )
        found = found or [
            f"the {part}: not the same as before"
            for part in differing
            if part in saved.fingerprints and not part.startswith(moved_on)
        ]
    elif isinstance(model, BuiltInNet) and not saved.own_net:
        found = []  # a checkpoint without fingerprints knows of no hooks
    _refuse(config, found, PASS_THE_SAME)


def _is_within(state: State, stored: State) -> bool:
    return bool(state) and all(
        name in stored and each.float().equal(stored[name].float()) for name, each in state.items()
    )


def check_no_state_is_lost(saved: Checkpoint) -> None:
    require(
        not saved.unsaved_state,
        f"This run cannot be resumed. {describe_unsaved_state(saved.unsaved_state)}\n"
        "Then start again in a new run_dir.",
    )


def describe_unsaved_state(parts: Sequence[str]) -> str:
    return (
        f"The {' and the '.join(parts)} changes from call to call, by a state that no checkpoint "
        "holds. Keep that state in the buffers of an nn.Module."
    )


def check_same_data(config: RunConfig, dataset: Dataset, saved: Checkpoint) -> None:
    """The images decide and not the keys, so a data set may move."""
    was, now = DataRecord.read(saved.data), dataset.record
    identities = now.identity, dataset.pack.notes.former_identity
    if was.identity not in identities or was.storage != now.storage:
        found = _differences(config, saved, tuple(f"data.{key}" for key in IMAGE_KEYS))
        found += differences(was, now, saved.classes, dataset.classes)
        remedy = "Restore the images and the keys"
        if own := its_pack(saved, config.data.cache_folder):
            remedy = f"Go on with the run's own images, as {setting('root', str(own.folder))}"
        _refuse(config, found or [f"the pack: was {was.storage}, now {now.storage}"], remedy)


def check_source(config: RunConfig, dataset: Dataset, saved: Checkpoint) -> None:
    """A run keeps the images that it began with. But its result must not pass for other images'."""
    is_done, is_same = saved.step == config.train.last_step(len(dataset.train)), False
    try:
        draft = "draft" in dataset.pack.manifest.settings
        cache = Cache(config.data, config.model.image_size, draft=draft)
        is_same = (cache.still_gives if is_done else cache.is_untouched)(dataset.pack)
    except UserError:  # the source can no longer be read, so it gives no other images either
        is_done = False
    if not is_same:
        found = ["the images: they have changed since the run was trained"] * is_done
        _refuse(config, found, f"Score it with alexnet evaluate checkpoint={config.run_dir}")
        logger.info(f"The run keeps its own images, in {dataset.folder}. Their source has changed.")


def check_length(config: RunConfig, images: int, saved: Checkpoint) -> None:
    """The schedule was fixed at the first start, and steps that are done cannot be taken back."""
    train, before = config.train, saved.config["train"]
    steps_per_epoch = train.steps_per_epoch(images)
    require(
        train.last_step(images) >= saved.step,
        f"{config.run_dir} has already done {saved.step} steps, more than train.epochs="
        f"{train.epochs} and train.max_steps={train.max_steps} allow. Raise them, or use a new "
        "run_dir.",
    )
    schedule = schedule_of(config, images, saved)
    planned = schedule.state.epochs
    most = max(planned if schedule.state.cosine_end else 2 * planned, before["epochs"])
    require(
        train.epochs <= most or not schedule.stretches,
        f"{config.run_dir} has a schedule for {planned} epochs, so train.epochs={train.epochs} "
        f"would run {train.epochs - planned} more at its last learning rate.\n"
        f"Use train.epochs={planned}, or a new run_dir. To try a long run out, give it its whole "
        "train.epochs, and stop it with train.max_steps.",
    )
    for epoch in set(train.keep_epochs) - set(before.get("keep_epochs", ())):
        require(
            epoch * steps_per_epoch > saved.step
            or RunFolder(str(config.run_dir)).kept(epoch).exists(),
            f"The run is past epoch {epoch}, which it did not keep. Take it out of "
            "train.keep_epochs.",
        )


def _differences(config: RunConfig, saved: Checkpoint, keys: tuple[str, ...]) -> list[str]:
    now = dict(flatten(asdict(config)))
    later_keys = {  # a run from before a key ran at its default
        f"{group}.{key.name}": key.default
        for group in ("model", "recipe", "data")
        for key in fields(getattr(config, group))
        if key.default is not MISSING
    }
    return [
        f"{key}: was {was}, now {now[key]}"
        for key, was in (later_keys | dict(flatten(saved.config))).items()
        if key.startswith(keys) and now.get(key, was) != was
    ]


def _refuse(config: RunConfig, found: list[str], remedy: str = "Use the old values") -> None:
    lines = [
        f"{config.run_dir} holds another experiment, so it cannot be resumed:",
        *(f"  {each}" for each in found),
        f"{remedy}, or use a new run_dir (train.init_from=FILE starts from saved weights).",
    ]
    require(not found, "\n".join(lines))
