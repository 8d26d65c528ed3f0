"""The parts that the `Trainer` has replaced, each on top of it."""

import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from alexnet.compat.journal import Journal
from alexnet.compat.strategies import Single
from alexnet.data.dataset import Dataset, Images
from alexnet.data.statistics import Statistics
from alexnet.devices import DTYPES, Precision, is_asynchronous
from alexnet.distributed.environment import RankInfo
from alexnet.distributed.ranks import Ranks
from alexnet.errors import Diverged
from alexnet.kernels.acceleration import accelerate
from alexnet.model.network import AlexNet
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.dropout import Mask
from alexnet.parallel.plan import Plan
from alexnet.signals import StopRequest
from alexnet.training import guards
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder
from alexnet.training.loader import Batch, TrainLoader
from alexnet.training.loggers import ConsoleLogger
from alexnet.training.metrics import Score
from alexnet.training.records import Speed, Validation
from alexnet.training.run import plan_run, standard_callbacks
from alexnet.training.schedule import Schedule
from alexnet.training.trainer import GPU_STEPS_PER_READING, Trainer


def compile_convolutions(
    net: AlexNet, rows: int, precision: Precision, *, cuda_graphs: bool
) -> None:
    accelerate(net, DTYPES[precision.name], kernels="plain", compile_for=rows)


def count_ranks(config: RunConfig, seat: RankInfo | None = None) -> int:
    return plan_run(config, seat).size


class Feed(TrainLoader):
    def __init__(
        self,
        config: RunConfig,
        images: Images,
        statistics: Statistics,
        schedule: Schedule,
        strategy: Any,
        precision: Precision,
    ) -> None:
        if isinstance(strategy, Single):
            strategy.adopt(config.model)
        super().__init__(config, images, statistics, schedule, strategy, precision)

    parcels = TrainLoader.buffers

    def unpack(self, parcel: Tensor) -> Batch:
        return super().unpack(parcel)


def feed(
    config: RunConfig,
    images: Images,
    statistics: Statistics,
    schedule: Schedule,
    strategy: Any,
    precision: Precision,
    steps: range,
) -> Generator[Batch, None, None]:
    source = Feed(config, images, statistics, schedule, strategy, precision)
    with closing(source.buffers(steps)) as buffers:
        yield from map(source.unpack, buffers)


def dropout_mask(config: RunConfig, layer: str, step: int, rows: slice, strategy: Any) -> Tensor:
    width = getattr(config.model.widths, layer)
    part = range(rows.stop)[rows], range(width)[strategy.units(width)]
    mask = Mask(layer, f"dropout in {layer}", config.model.dropout, width, *part)
    return torch.from_numpy(mask.draw(config.seed, step))


class Learner(Trainer):
    """A trainer without data, which can only `step`."""

    def __init__(
        self,
        config: RunConfig,
        classes: Sequence[str],
        weights: Mapping[str, Tensor],
        strategy: Any,
        precision: Precision,
    ) -> None:
        self.config, self.context, self.precision = config, strategy, precision
        self.ranks = strategy.ranks
        whole = AlexNet.from_weights(config.model, classes, weights)
        self._set_up_step(strategy.parallelize(whole, precision.dtype))

    @property
    def strategy(self) -> ParallelContext:
        return self.context

    @property
    def is_capturable(self) -> bool:
        return self.uses_graph

    def step(self, batch: Batch, rates: Mapping[str, float]) -> Tensor:
        """A batch may come without masks, and the dropout layers then draw their own."""
        keep = batch.keep if len(batch.keep) == len(self._masks) else [None] * len(self._masks)
        return super().step(replace(batch, keep=keep), rates)  # type: ignore[arg-type]


class _LearnerWithData(Learner):
    __init__ = Trainer.__init__


class RunState:
    """Its attributes are the trainer's."""

    learner: Any

    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        ranks: Ranks,
        saved: Checkpoint | None = None,
        grid: Plan | None = None,
    ) -> None:
        launched = replace(config, parallel=replace(config.parallel, world_size=None))
        plan = grid or plan_run(launched, RankInfo(size=ranks.size), classes=len(dataset.classes))
        trainer: Any = _LearnerWithData
        vars(self)["learner"] = trainer(
            config, dataset, ParallelContext.of(plan, ranks), saved=saved
        )
        self.log_sizes = saved.log_sizes if saved else {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.learner, "steps_done" if name == "step" else name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.learner, "steps_done" if name == "step" else name, value)

    def speed(self) -> Speed:
        return Trainer.speed(self.learner)

    def checkpoint(self) -> Checkpoint:
        return Trainer.checkpoint(self.learner)


class Loop:
    """`run` goes through this class's methods, since a program may have overridden them."""

    def __init__(self, state: RunState, folder: RunFolder, stop: StopRequest) -> None:
        self.state, self.folder, self.stop = state, folder, stop
        self._trainer: Trainer = state.learner
        self.config, self.ranks = state.config, state.ranks
        self.journal = Journal(folder, state.step, state.log_sizes) if self.ranks.is_first else None
        sizes = self.journal.sizes() if self.journal else {}
        self._trainer.callbacks = standard_callbacks(self._trainer, folder, stop, sizes)
        self._checkpointer: Any = self._trainer.callbacks[-1]
        self._console = next(c for c in self._trainer.callbacks if isinstance(c, ConsoleLogger))

    def run(self) -> Score:
        trainer = self._trainer
        steps = range(trainer.steps_done, trainer.last_step)
        steps_per_reading = GPU_STEPS_PER_READING if is_asynchronous(self.ranks.device) else 1
        with ExitStack() as stack:
            for callback in reversed(trainer.callbacks):
                stack.enter_context(callback.running())
            stack.enter_context(closing(trainer.graph))
            buffers = stack.enter_context(closing(trainer.loader.buffers(steps)))
            if trainer.at_epoch_end and not trainer.is_scored:
                self.validate_and_save()
            losses: list[Tensor] = []
            for step in steps:
                self.ranks.stopwatch.switch("data")
                losses.append(trainer.train_on(next(buffers), trainer.schedule.rates(step)))
                trainer.steps_done += 1
                trainer.notify("on_step_launched")
                if len(losses) == steps_per_reading or trainer.at_epoch_end or step == steps[-1]:
                    self.record(losses)
                    losses.clear()
                    self.obey_signals_and_timer()
                if trainer.at_epoch_end:
                    self.validate_and_save()
            if not trainer.is_scored:
                self.validate_and_save()
        views = self.config.eval.views
        return self.validate(views) if views > 1 else trainer.latest_score

    def record(self, partial_losses: list[Tensor]) -> str:
        trainer = self._trainer
        loss = trainer.read_losses(partial_losses)[-1]
        epoch = math.ceil(trainer.steps_done / trainer.steps_per_epoch)
        return f"epoch {epoch}, loss {loss:.3f}, {trainer.meter.images_per_second:,.0f} images/s"

    def obey_signals_and_timer(self) -> None:
        self._trainer.notify("on_pause")

    def validate(self, views: int) -> Score:
        return self._trainer.validate(views)

    def validate_and_save(self) -> None:
        self._trainer.end_epoch(self.validate(views=1))

    def save(self, validation: Validation | None = None) -> None:
        if validation:
            self._checkpointer.on_validation_end(validation)
        else:
            self._checkpointer.save()

    def describe_speed(self) -> str:
        return self._console.describe_speed()

    def diverged(self, what: str) -> Diverged:
        return guards.diverged(what)
