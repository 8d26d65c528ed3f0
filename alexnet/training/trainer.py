"""The loop of steps, validations and saves. All ranks make the same calls, in the same order."""

import logging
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

from alexnet.custom import watch
from alexnet.custom.parts import NO_PARTS, Parts, transformed
from alexnet.custom.probe import weights_fingerprint
from alexnet.data.augment import central_mean
from alexnet.data.dataset import Dataset
from alexnet.errors import Diverged
from alexnet.launch.signals import Stopped, StopRequest, stop_requests
from alexnet.model.tracing import keeps_its_statistics
from alexnet.parallel.context import ParallelContext
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.meter import Meter, profiled
from alexnet.runs.records import Speed, Step, Validation
from alexnet.runs.saving import Saver
from alexnet.system.console import progress
from alexnet.system.devices import Precision, is_asynchronous
from alexnet.training import metrics
from alexnet.training.callbacks import Callback, notify
from alexnet.training.config import RunConfig
from alexnet.training.loader import TrainLoader
from alexnet.training.reporting.logs import ConsoleLog, FileLog
from alexnet.training.runner import Learner
from alexnet.training.schedule import Schedule
from alexnet.training.starting_net import images_trained_on, starting_net
from alexnet.training.torch_optimizer import LossScaler

logger = logging.getLogger(__name__)

GPU_STEPS_PER_READING = 20  # reading a loss makes the host wait for the GPU
STEPS_FOR_A_SPEED = 20


class Trainer(Learner):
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
        if context.ranks.is_first:  # now, or the meter would count these modules' memory
            import_module("torch.utils.tensorboard")
        if context.plan.cuts:
            import_module("alexnet.parallel.pipeline")
        self.dataset, self.meter = dataset, Meter(context.ranks, config.train.batch_size)
        self.steps_per_epoch = len(dataset.train) // config.train.batch_size
        self.last_step = config.train.last_step(self.steps_per_epoch)
        self.schedule = Schedule.of_run(config, self.steps_per_epoch, saved)
        precision = Precision.choose(config.precision, context.ranks.device)
        self._trained_on = images_trained_on(config, dataset, parts.model, saved)
        net, self.statistics = starting_net(config, dataset, parts.model, saved, precision.dtype)
        loader = TrainLoader(
            config, dataset.train, self.statistics, self.schedule, context, precision, parts
        )
        if saved:
            parts.load_states(saved.part_states)
        super().__init__(config, net, loader, context, precision, parts)
        self.ranks.link.gbits = config.parallel.link

        self.history: list[Validation] = []
        self._earlier_speed: Speed = {"images_per_second": 0.0}
        self._earlier_steps = 0  # those that it rests on, if they ran as these will
        self._folder: RunFolder | None = None  # this and the next two are set by `fit`
        self._saver, self._stop = Saver(None, config.train, self.steps_per_epoch), StopRequest()
        self._freezes_statistics = not saved or saved.freezes_statistics
        if not self._freezes_statistics:  # the recipe has frozen none yet
            self._batch_norms = list(filter(keeps_its_statistics, self._batch_norms))
        if saved:
            self.optimizer.load(saved)
            if self.optimizer.scaler and saved.loss_scaler:
                self.optimizer.scaler = LossScaler(self.ranks, *saved.loss_scaler)
            self.errors.restart(saved.training_counts)
            self.steps_done, self.history = saved.step, saved.history
            self._earlier_speed, keys = saved.speed, asdict(config)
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
        self._folder, own_folder = folder, folder if self.ranks.is_first else None
        trace = folder.trace(self.ranks.rank) if folder and config.train.profile else None
        with (
            stop_requests() as self._stop,
            ConsoleLog(config, self.dataset, self.schedule, self.meter, steps) as self._console,
            closing(FileLog(own_folder, config, self.dataset, self.steps_done)) as self._files,
            closing(Saver(own_folder, config.train, self.steps_per_epoch)) as self._saver,
            closing(self.graph),
            closing(self.loader.buffers(steps)) as buffers,
            profiled(trace, len(steps)) as end_profiled_step,
        ):
            if self.steps_done == 0 and 0 in config.train.keep_epochs:
                self._saver.keep(self.checkpoint())
            was_stopped_while_validating = self.at_epoch_end and not self.is_scored
            if was_stopped_while_validating and self.end_epoch(callbacks):
                steps = range(0)
            self.meter.forget_other_work()

            losses: list[Tensor] = []
            for step in steps:
                with self.meter.watching(self.net, self.context.plan, with_timeline=not on_gpu):
                    losses.append(self.train_on(next(buffers), self.schedule.rates(step)))
                self.steps_done += 1
                self._files.catch_up(steps=1)  # while a GPU is busy, this costs no time
                end_profiled_step()
                if len(losses) == steps_per_reading or self.at_epoch_end or step == steps[-1]:
                    for record in self.read_losses(losses):
                        self.require_finite(record["loss"], "The loss", record["step"])
                        self._console.step(record)
                        self._files.step(record, self.meter.images_per_second, at_once=not may_lag)
                        notify(callbacks, "on_step_end", record)
                    losses.clear()
                    self.save_or_stop_if_asked(self._saver.is_due())
                if self.at_epoch_end and self.end_epoch(callbacks):
                    break
            if not self.is_scored:
                self.end_epoch(callbacks)

            return self.validate(config.eval.views) if config.eval.views > 1 else self.latest_score

    def read_losses(self, shares: list[Tensor]) -> list[Step]:
        """Wait for the latest steps, and sum their losses over the ranks that divide the batch."""
        self.meter.read(len(shares))
        losses: list[float] = self.context.sum_over_batch(torch.stack(shares)).tolist()
        return [
            Step(step=step + 1, loss=loss, lr=self.schedule.rates(step)["weight"])
            for step, loss in enumerate(losses, start=self.steps_done - len(losses))
        ]

    def end_epoch(self, callbacks: Sequence[Callback]) -> bool:
        """Validate and save, after an epoch or after the part of one with which a run ends.

        Return whether a callback asks to stop.
        """
        score = self.validate(views=1)
        record: Validation = {
            "step": self.steps_done,
            "epoch": self.steps_done / self.steps_per_epoch,
            "top1_error": score.top1_error,
            "top5_error": score.top5_error,
            "loss": score.loss,
            "images": score.images,
            **self.errors.in_percent(),
        }
        self.history.append(record)
        if self.at_epoch_end:
            self.errors.restart()
            # A net that has not begun to learn is not on a plateau.
            if score.top1_error < metrics.error_at_chance(self.dataset.val.labels):
                self.schedule.end_epoch(self.steps_done, score.top1_error)
        self._console.validation(self.history)
        self._files.validation(record)
        is_best = record is min(self.history, key=lambda each: each["top1_error"])
        self.save(is_best=is_best and not self.dataset.is_test_split, plot_weights=True)
        if not self.at_epoch_end:
            return False

        stops = False
        if callbacks:
            self._saver.wait()  # they may read the checkpoint
            before = self._own_weights()
            stops = notify(callbacks, "on_epoch_end", {**record, "epoch": round(record["epoch"])})
            if self._own_weights() != before:  # they have pruned the net, say
                self.save()
        return any(self.ranks.all_gather_object(stops))

    def validate(self, views: int) -> metrics.Score:
        """Section 6: the errors on the validation images, with one crop of each or with ten."""
        images, precision, started = self.dataset.val, self.precision, time.perf_counter()
        size, workers = self.config.eval.batch_size, self.config.data.workers
        mean = central_mean(self.statistics.mean, self.config.model.crop_size)
        mean = mean.to(precision.device, precision.dtype)
        transform = partial(transformed, self.parts.transform, step=self.steps_done)

        def net_input(crops: Tensor) -> Tensor:
            return self.context.in_the_nets_format(transform(crops))

        totals = torch.zeros(4, dtype=torch.float64, device=precision.device)
        batches = metrics.validation_batches(images, images.labels, size, self.context, workers)
        count = math.ceil(len(images) / size)
        with progress("Validating", count, "batches") as bar, self.seeded("validation"):
            for pixels, labels in batches:
                found = metrics.log_probabilities(
                    self.net, pixels, mean, views, self.config.recipe.mirrors, precision, net_input
                )
                totals += metrics.tally(found, labels).sum(0)
                bar.advance()
                self.save_or_stop_if_asked()  # schedulers kill a job soon after their signal
        score = metrics.score(self.context.sum_over_batch(totals), len(images))
        self.require_finite(score.loss, "The validation loss", self.steps_done)
        if views == 1:
            self.meter.validation_seconds = time.perf_counter() - started
        return score

    # Saving and stopping.

    def save_or_stop_if_asked(self, is_due: bool = False) -> None:
        """Ranks have their own clocks and get signals at different times, so they must agree."""
        if self._saver.has_just_finished():
            self.meter.forget_other_work()
        votes = torch.zeros(2, self.ranks.size, dtype=torch.int64)  # a column for each rank
        votes[:, self.ranks.rank] = torch.tensor([self._stop.signal_number or 0, is_due])
        if self.ranks.size > 1:
            votes = self.ranks.all_reduce(votes.to(self.ranks.device))
        signals, timers = votes.tolist()
        if any(signals):
            self.save(in_background=False)  # so that a second Ctrl-C can interrupt it
            if self._folder and self.config.train.save:
                logger.info(f"Stopped after step {self.steps_done}, and saved {self._folder.last}.")
            self.ranks.barrier()
            raise Stopped(max(signals))
        if any(timers):
            self.save()

    def save(
        self, is_best: bool = False, plot_weights: bool = False, in_background: bool = True
    ) -> None:
        is_finite = all(each.isfinite().all() for each in self.net.parameters())
        if not all(self.ranks.all_gather_object(is_finite)):
            self.diverge(f"The weights are no longer finite after step {self.steps_done}")
        watch.require_equal_replicas(self.net, self.context)
        if not self.config.train.save:
            self.meter.forget_other_work()
            return
        self._saver.wait()  # so that only one snapshot is in memory
        snapshot = self.checkpoint()
        if plot_weights:
            self._files.weights(snapshot)
        self._files.flush()  # a checkpoint must not count on log lines that could be lost
        # On cores that stand in for a GPU, writing would take its time from the next steps.
        in_background &= (
            is_asynchronous(self.ranks.device) or not self.config.parallel.cores_per_rank
        )
        held_bytes = self._saver.save(snapshot, is_best, in_background)
        del snapshot
        self.meter.forget_other_work(held_bytes)

    def require_finite(self, loss: float, title: str, step: int) -> None:
        if not math.isfinite(loss):
            self.diverge(f"{title} is {loss} at step {step}")

    def diverge(self, what: str) -> None:
        self._saver.wait()
        self.ranks.barrier()  # a rank that left earlier could get the first one killed
        last = self._folder.last if self._folder else None
        raise Diverged(
            f"{what}, so the run has stopped.\n"
            "In a new run_dir, lower recipe.lr, or warm it up with recipe.scale_lr=true; "
            "in place of precision=fp16, use bf16 or fp32.\n"
            + (f"{last} is as it was." if last and last.exists() else "Nothing is saved.")
        )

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
        return self.meter.summary() if self.meter.steps > enough else self._earlier_speed

    def checkpoint(self) -> Checkpoint:
        """A snapshot that later steps leave alone. Only the first rank's holds the tensors."""
        dataset, scaler = self.dataset, self.optimizer.scaler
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
            **self.optimizer.save(),
            loss_scaler=scaler.state() if scaler else None,
            schedule=asdict(self.schedule.state),
            step=self.steps_done,
            history=deepcopy(self.history),
            speed=self.speed(),
            part_states=states[0] | {k: each for k, each in states[-1].items() if k == "loss"},
            trained_on=self._trained_on,
            freezes_statistics=self._freezes_statistics,
            training_counts=self.errors.counts(),
            **asdict(self.parts.identity),
        )

    def _own_weights(self) -> list[float] | None:
        return weights_fingerprint(self.net.state_dict()) if self._is_the_users_net else None

    @property
    def _is_the_users_net(self) -> bool:
        return self.ranks.size == 1 and not self.context.plan.trace.is_built_in
