"""What a run reports, as it stands in `metrics.json` and in its checkpoints."""

from typing import Any, NotRequired, TypedDict

from alexnet.parallel.link import Sending
from alexnet.parallel.stopwatch import Computing

# What each part that was passed to `fit` computes from fixed inputs, whatever the seed.
Fingerprints = dict[str, list[float]]


def has_top5(classes: int | None) -> bool:
    """Among five classes or fewer, the top-5 error is always 0. A stored run may lack the count."""
    return classes is None or classes > 5


class StepRecord(TypedDict):
    """A line of `steps.jsonl`."""

    step: int  # from 1
    loss: float
    lr: float


class TrainingError(TypedDict, total=False):
    """In percent, over an epoch's batches as they were trained on: with dropout and augmentation.

    A stored run may lack it, and so does a validation before the first step.
    """

    train_top1_error: float
    train_top5_error: float


class Validation(TrainingError):
    """An entry of a run's history."""

    step: int
    epoch: float
    top1_error: float
    top5_error: float
    loss: float
    images: int


class Timeline(TypedDict):
    """One step on one rank."""

    computing: list[Computing]
    sending: list[Sending]


class Speed(TypedDict):
    """Until a step has been timed, there is only `images_per_second`, at 0."""

    images_per_second: float
    timed_steps: NotRequired[int]
    is_warm_up: NotRequired[bool]  # the run ended in its warm-up, so these times are no speed
    step_ms: NotRequired[dict[str, float]]  # by phase, on the first rank
    bytes_sent_per_step: NotRequired[int]  # by the first rank
    pixel_bytes_per_step: NotRequired[int]  # what it sends apart from those, as decoded images
    peak_memory_bytes: NotRequired[int]  # of the largest rank
    idle_share: NotRequired[float]  # of a step, in which a rank waits for others; mean over ranks
    other_work_share: NotRequired[float]  # of the machine's cores, which other programs used
    # On a CPU, from a step of about the mean length: the time in which the first rank has an
    # exchange under way, whether it waits or computes meanwhile; and that step on each rank.
    sending_ms: NotRequired[float]
    timeline: NotRequired[list[Timeline]]
    validation_seconds: NotRequired[float]  # of the latest validation on one view


class Setting(TypedDict):
    model: str
    parallel: str
    world_size: int
    device: str
    precision: str


class Metrics(Speed, Setting):
    """The content of `metrics.json`."""

    top1_error: float
    top5_error: float
    views: int
    mirrored: NotRequired[bool]  # if not, ten views are five
    val_images: int
    steps: int
    planned_steps: NotRequired[int]  # without `train.max_steps`
    scheduled_epochs: NotRequired[int]  # the length that its schedule was stretched to
    link: NotRequired[float | None]  # the emulated speed between ranks, in Gbit/s
    grid: NotRequired[str]  # the ranks' mesh, and a pipeline's cut and micro-batches
    cores_per_rank: NotRequired[int | None]  # of its own; None if the ranks shared them all
    routes: NotRequired[dict[str, str]]  # the kernels that ran
    fingerprints: NotRequired[Fingerprints]
    is_test_split: NotRequired[bool]  # the errors are a test split's, so nothing is chosen by them
    batch_size: int
    data: str
    images: NotRequired[str]  # their identity
    val_identity: NotRequired[str]  # that of the validation images alone
    left_out: NotRequired[int]  # of the validation images, since the net has trained on them
    classes: NotRequired[int]
    storage: str
    weight_bytes: NotRequired[int]  # this and the next are counted, for the largest rank
    activation_bytes: NotRequired[int]
    history: list[Validation]


class Results(Metrics):
    """All that a finished run's folder says."""

    machine: dict[str, Any]
    losses: list[float]
