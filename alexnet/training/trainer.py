"""The loop of steps, validations and saves. All ranks make the same calls, in the same order."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor

from alexnet.custom.fingerprints import weights_fingerprint
from alexnet.custom.parts import NO_PARTS, Parts, transformed
from alexnet.data.augment import central_mean
from alexnet.data.dataset import Dataset
from alexnet.launch.signals import stop_requests
from alexnet.model.precision import Precision
from alexnet.parallel.context import ParallelContext
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.meter import Meter, profiled
from alexnet.runs.records import Speed, StepRecord, Validation
from alexnet.runs.saving import Saver
from alexnet.system.console import progress
from alexnet.system.devices import is_asynchronous
from alexnet.training import metrics
from alexnet.training.callbacks import Callback, notify
from alexnet.training.config import RunConfig
from alexnet.training.keeper import Keeper
from alexnet.training.loader import TrainLoader
from alexnet.training.loss_scaler import LossScaler
from alexnet.training.reporting.logs import ConsoleLog, FileLog
from alexnet.training.runner import StepRunner
from alexnet.training.starting_state import images_trained_on, schedule_of, starting_net
from alexnet.training.step import Step
from alexnet.training.validation import validation_batches

GPU_STEPS_PER_READING = 20  # reading a loss makes the host wait for the GPU
STEPS_FOR_A_SPEED = 20


class Trainer:
    """One rank's part of a run."""

    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        context: ParallelContext,
        parts: Parts = NO_PARTS,
        saved: Checkpoint | None = None,
    ) -> None:
        """`parts` are the user's own. `saved` is a checkpoint to resume."""
        # These take seconds to import. They come first, or the meter would count their memory.
        if context.ranks.is_first:
            import_module("torch.utils.tensorboard")
        step_type = Step
        if context.plan.cuts:
            step_type = import_module("alexnet.training.pipelined_step").PipelinedStep

        self.config, self.dataset, self.parts = config, dataset, parts
        self.context, self.ranks = context, context.ranks
        self.ranks.link.gbits = config.parallel.link
        self.meter = Meter(self.ranks, config.train.batch_size)
        self.steps_per_epoch = config.train.steps_per_epoch(len(dataset.train))
        self.last_step = config.train.last_step(len(dataset.train))
        self.schedule = schedule_of(config, len(dataset.train), saved)
        self.precision = precision = Precision.choose(config.precision, self.ranks.device)
        self._trained_on = images_trained_on(config, dataset, parts.model, saved)
        self._freezes_statistics = not saved or saved.freezes_statistics

        self.net, self.statistics = starting_net(config, dataset, parts, saved, precision.dtype)
        self.loader = TrainLoader(
            config, dataset.train, self.statistics, self.schedule, context, precision, parts
        )
        self.runner = StepRunner(
            config, self.net, self.loader, context, parts, step_type, self._freezes_statistics
        )
        self.steps_done = 0
        self.history: list[Validation] = []
        self._earlier_speed: Speed = {"images_per_second": 0.0}
        self._earlier_steps = 0  # those that it rests on, if they ran as these will
        if saved:
            self._resume(saved)

    def _resume(self, saved: Checkpoint) -> None:
        self.runner.optimizer.load(vars(saved))
        if self.runner.step.scaler and saved.loss_scaler:
            self.runner.step.scaler = LossScaler(self.ranks, *saved.loss_scaler)
        self.runner.errors.restart(saved.training_counts)
        self.steps_done, self.history = saved.step, saved.history
        self._earlier_speed, keys = saved.speed, asdict(self.config)
        if all(saved.config[key] == keys[key] for key in ("parallel", "device", "precision")):
            self._earlier_steps = saved.speed.get("timed_steps", saved.step)

    def fit(
        self, callbacks: Sequence[Callback] = (), folder: RunFolder | None = None
    ) -> metrics.Score:
        """Train up to the last step, and return the final errors. Files go to `folder`."""
        config, steps = self.config, range(self.steps_done, self.last_step)
        on_gpu = is_asynchronous(self.ranks.device)
        # Callbacks that can look at the net in training must not lag behind it.
        may_lag = on_gpu and not (callbacks and self._is_the_users_net)
        steps_per_reading = GPU_STEPS_PER_READING if may_lag else 1
        own_folder = folder if self.ranks.is_first else None
        profile = folder.trace(self.ranks.rank) if folder and config.train.profile else None
        kept = {epoch * self.steps_per_epoch: epoch for epoch in config.train.keep_epochs}
        with (
            stop_requests() as stop,
            ConsoleLog(config, self.dataset, self.schedule, self.meter, steps) as console,
            closing(FileLog(own_folder, config, self.dataset, self.steps_done)) as files,
            closing(Saver(own_folder, config.train.checkpoint_minutes, kept)) as saver,
            closing(self.runner.graph),
            closing(self.loader.buffers(steps)) as buffers,
            profiled(profile, len(steps)) as end_profiled_step,
        ):
            run = config, self.context, self.net, self.meter, self.checkpoint
            keeper = Keeper(*run, folder, files, saver, stop)
            end_epoch = partial(self.end_epoch, callbacks, console, keeper)
            if self.steps_done == 0 and 0 in kept:
                saver.keep(self.checkpoint())
            was_stopped_while_validating = self.at_epoch_end and not self.is_scored
            if was_stopped_while_validating and end_epoch():
                steps = range(0)
            self.meter.start()

            losses: list[Tensor] = []
            for step in steps:
                with self.meter.watching(self.net, self.context.plan, with_timeline=not on_gpu):
                    rates = self.schedule.rates(step)
                    losses.append(self.runner.train_on(next(buffers), rates, step))
                self.steps_done += 1
                files.catch_up(steps=1)  # while a GPU is busy, this costs no time
                end_profiled_step()
                is_due = len(losses) == steps_per_reading or self.runner.is_warming_up
                if is_due or self.at_epoch_end or step == steps[-1]:
                    for record in self.read_losses(losses):
                        keeper.require_finite(record["loss"], "The loss", record["step"])
                        console.step(record)
                        files.step(record, self.meter.images_per_second, at_once=not may_lag)
                        notify(callbacks, "on_step_end", record)
                    losses.clear()
                    keeper.save_or_stop_if_asked(self.steps_done, saver.is_due())
                if self.at_epoch_end and end_epoch():
                    break
            if not self.is_scored:
                end_epoch()
            if config.eval.views > 1:
                return self.validate(config.eval.views, keeper)
            return self.latest_score

    def read_losses(self, shares: list[Tensor]) -> list[StepRecord]:
        """Wait for the latest steps, and sum their losses over the ranks that divide the batch."""
        self.meter.read(len(shares), self.runner.is_warming_up)
        losses: list[float] = self.context.sum_over_batch(torch.stack(shares)).tolist()
        return [
            StepRecord(step=step + 1, loss=loss, lr=self.schedule.rates(step)["weight"])
            for step, loss in enumerate(losses, start=self.steps_done - len(losses))
        ]

    def end_epoch(self, callbacks: Sequence[Callback], console: ConsoleLog, keeper: Keeper) -> bool:
        """Validate and save, after an epoch or after the part of one with which a run ends.

        Return whether a callback asks to stop.
        """
        score = self.validate(1, keeper)
        record: Validation = {
            "step": self.steps_done,
            "epoch": self.steps_done / self.steps_per_epoch,
            "top1_error": score.top1_error,
            "top5_error": score.top5_error,
            "loss": score.loss,
            "images": score.images,
        }
        images, top1, top5 = self.runner.errors.counts()
        if images:
            record["train_top1_error"] = 100 * top1 / images
            record["train_top5_error"] = 100 * top5 / images
        self.history.append(record)
        if self.at_epoch_end:
            self.runner.errors.restart()
            # A net that has not begun to learn is not on a plateau.
            if score.top1_error < metrics.error_at_chance(self.dataset.val.labels):
                self.schedule.end_epoch(self.steps_done, score.top1_error)
        console.validation(self.history)
        keeper.files.validation(record)
        is_best = record is min(self.history, key=lambda each: each["top1_error"])
        keeper.save(self.steps_done, is_best and not self.dataset.is_test_split, plot_weights=True)
        if not self.at_epoch_end:
            return False

        stops = False
        if callbacks:
            keeper.saver.wait()  # they may read the checkpoint
            before = self._own_weights()
            stops = notify(callbacks, "on_epoch_end", {**record, "epoch": round(record["epoch"])})
            if self._own_weights() != before:  # they have pruned the net, say
                keeper.save(self.steps_done)
        return any(self.ranks.all_gather_object(stops))

    def validate(self, views: int, keeper: Keeper) -> metrics.Score:
        """Section 6: the errors on the validation images, with one crop of each or with ten."""
        images, precision, started = self.dataset.val, self.precision, time.perf_counter()
        size, workers = self.config.eval.batch_size, self.config.data.workers
        mean = central_mean(self.statistics.mean, self.config.model.crop_size)
        mean = mean.to(precision.device, precision.dtype)
        transform = partial(transformed, self.parts.transform, step=self.steps_done)

        def net_input(crops: Tensor) -> Tensor:
            return self.context.in_the_nets_format(transform(crops))

        totals = torch.zeros(4, dtype=torch.float64, device=precision.device)
        batches = validation_batches(images, images.labels, size, self.context, workers)
        count = math.ceil(len(images) / size)
        seeded = self.runner.seeded("validation", self.steps_done)
        with progress("Validating", count, "batches") as bar, seeded:
            for pixels, labels in batches:
                found = metrics.log_probabilities(
                    self.net, pixels, mean, views, self.config.recipe.mirrors, precision, net_input
                )
                totals += metrics.tally(found, labels).sum(0)
                bar.advance()
                keeper.save_or_stop_if_asked(self.steps_done)  # a scheduler will not wait long
        score = metrics.score(self.context.sum_over_batch(totals), len(images))
        keeper.require_finite(score.loss, "The validation loss", self.steps_done)
        if views == 1:
            self.meter.validation_seconds = time.perf_counter() - started
        return score

    # The run's state.

    @property
    def at_epoch_end(self) -> bool:
        return self.steps_done > 0 and self.steps_done % self.steps_per_epoch == 0

    @property
    def is_scored(self) -> bool:
        return bool(self.history) and self.history[-1]["step"] == self.steps_done

    @property
    def latest_score(self) -> metrics.Score:
        last = self.history[-1]
        return metrics.Score(last["top1_error"], last["top5_error"], last["loss"], last["images"])

    def speed(self) -> Speed:
        """That of this process's steps. If those were too few, the previous one's may serve."""
        enough = min(STEPS_FOR_A_SPEED, self._earlier_steps)
        if self.meter.steps <= enough:
            return self._earlier_speed
        return {**self.meter.summary(), "pixel_bytes_per_step": self.loader.pixel_bytes_sent}

    def checkpoint(self) -> Checkpoint:
        """A snapshot that later steps leave alone. Only the first rank's holds the tensors."""
        dataset, scaler = self.dataset, self.runner.step.scaler
        states = [self.parts.states()]
        if states[0] and self.context.plan.cuts:  # a pipeline's last stage has run the loss
            states = self.ranks.all_gather_object(states[0])
        return Checkpoint(
            config=asdict(self.config),
            classes=list(dataset.classes),
            data={
                **asdict(dataset.record),
                "working_dir": str(Path.cwd()),  # where the relative paths of `data` start
            },
            mean=self.statistics.mean,
            pca_components=self.statistics.components,
            pca_scales=self.statistics.scales,
            model=self.context.unshard(self.net.state_dict()),
            **self.runner.optimizer.save(),
            loss_scaler=scaler.state() if scaler else None,
            schedule=asdict(self.schedule.state),
            step=self.steps_done,
            history=deepcopy(self.history),
            speed=self.speed(),
            part_states=states[0] | {k: each for k, each in states[-1].items() if k == "loss"},
            trained_on=self._trained_on,
            freezes_statistics=self._freezes_statistics,
            training_counts=self.runner.errors.counts(),
            **asdict(self.parts.identity),
        )

    def _own_weights(self) -> list[float] | None:
        return weights_fingerprint(self.net.state_dict()) if self._is_the_users_net else None

    @property
    def _is_the_users_net(self) -> bool:
        return self.ranks.size == 1 and not self.context.plan.trace.is_built_in
