"""All that a rank carries from step to step, and its way into and out of a checkpoint."""

from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path

from torch import Tensor

from alexnet.data.dataset import Dataset
from alexnet.devices import Precision
from alexnet.model.initialisation import initial_weights
from alexnet.parallel._choice import choose_grid, place
from alexnet.parallel._grid import Grid
from alexnet.parallel.environment import RankInfo
from alexnet.parallel.ranks import Ranks
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.config import RunConfig
from alexnet.training.finetuning import _first_statistics, inherited_weights
from alexnet.training.learner import Learner
from alexnet.training.meter import Meter
from alexnet.training.metrics import Score
from alexnet.training.records import Speed, Validation
from alexnet.training.scaler import LossScaler
from alexnet.training.schedule import Schedule, ScheduleState


class RunState:
    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        ranks: Ranks,
        saved: Checkpoint | None = None,
        grid: Grid | None = None,
    ) -> None:
        self.config, self.dataset = config, dataset
        batch_size = config.train.batch_size
        self.steps_per_epoch = len(dataset.train) // batch_size
        if not grid:
            parallel, info = replace(config.parallel, world_size=None), RankInfo(size=ranks.size)
            grid = choose_grid(parallel, config.model, batch_size, ranks.device.type, info)
        self.strategy = place(grid, ranks)
        self.meter = Meter(ranks, batch_size)
        self.statistics = dataset.statistics
        weights = saved.model if saved else self._first_weights()
        precision = Precision.choose(config.precision, ranks.device)
        self.learner = Learner(config, dataset.classes, weights, self.strategy, precision)
        self.schedule = Schedule.plan(
            config.recipe, config.train.epochs, self.steps_per_epoch, batch_size
        )
        self.step = 0
        self.history: list[Validation] = []
        self.log_sizes: dict[str, int] = {}
        self._earlier_speed: Speed = {"images_per_second": 0.0}
        if saved:
            self._restore(saved)

    @property
    def at_epoch_end(self) -> bool:
        return self.step > 0 and self.step % self.steps_per_epoch == 0

    @property
    def is_scored(self) -> bool:
        return bool(self.history) and self.history[-1]["step"] == self.step

    @property
    def latest_score(self) -> Score:
        entry = self.history[-1]
        return Score(entry["top1_error"], entry["top5_error"], entry["loss"], entry["images"])

    def speed(self) -> Speed:
        """Of this process's steps, or of the previous one's if none were left to do."""
        return self.meter.summary() if self.meter.steps else self._earlier_speed

    def checkpoint(self) -> Checkpoint:
        """A snapshot that later steps leave alone.

        All ranks must call this together. Only the first one's has the tensors.
        """
        dataset, learner = self.dataset, self.learner
        return Checkpoint(
            config=asdict(self.config),
            classes=list(dataset.classes),
            data={
                "identity": dataset.identity,
                "storage": dataset.storage,
                "description": dataset.description,
                "working_dir": str(Path.cwd()),  # where the relative paths of `data` start
            },
            mean=self.statistics.mean,
            pca_components=self.statistics.components,
            pca_scales=self.statistics.scales,
            model=self.strategy.unshard(learner.net.state_dict()),
            momentum=self.strategy.unshard(learner.optimiser.momentum),
            momentum_rates=dict(learner.optimiser.momentum_rates),
            loss_scaler=learner.scaler.state() if learner.scaler else None,
            schedule=asdict(self.schedule.state),
            step=self.step,
            history=deepcopy(self.history),
            speed=self.speed(),
            log_sizes={},
            training_counts=learner.errors.counts(),
        )

    def _first_weights(self) -> dict[str, Tensor]:
        config, classes = self.config, self.dataset.classes
        weights = initial_weights(config.model, classes, config.seed)
        if config.train.init_from:
            source = Checkpoint.load(config.train.init_from)
            weights |= inherited_weights(source, config.model, classes)
            self.statistics = _first_statistics(source, config, self.statistics)
        return weights

    def _restore(self, saved: Checkpoint) -> None:
        self.learner.optimiser.restore(self.strategy.shard(saved.momentum), saved.momentum_rates)
        if self.learner.scaler and saved.loss_scaler:
            self.learner.scaler = LossScaler(self.strategy.ranks, *saved.loss_scaler)
        self.learner.errors.restart(saved.training_counts)
        self.schedule.state = ScheduleState(**saved.schedule)
        self.statistics = saved.statistics
        self.step, self.history, self.log_sizes = saved.step, saved.history, saved.log_sizes
        self._earlier_speed = saved.speed
