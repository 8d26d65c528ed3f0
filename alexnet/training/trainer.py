"""Section 5: the training step and the loop. Every rank of every strategy runs these same lines."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.checkpoint import Checkpoint
from alexnet.console import progress
from alexnet.data.augment import central_mean
from alexnet.data.dataset import Dataset
from alexnet.devices import DTYPES, Precision, is_asynchronous
from alexnet.kernels.acceleration import accelerate, agreed_kernels, describe_kernels
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.dropout import give_masks
from alexnet.records import Speed, Step, Validation
from alexnet.seeds import generator, seeded_globals
from alexnet.training import metrics
from alexnet.training.callbacks import Callback
from alexnet.training.config import RunConfig
from alexnet.training.custom import BUILT_IN, Custom
from alexnet.training.graph import GraphedStep
from alexnet.training.loader import Batch, TrainLoader
from alexnet.training.meter import Meter
from alexnet.training.optimiser import Optimiser
from alexnet.training.scaler import LossScaler
from alexnet.training.schedule import Schedule, ScheduleState
from alexnet.training.starting_net import describe_own_net, starting_net
from alexnet.training.torch_optimiser import TorchOptimiser, adamw

logger = logging.getLogger(__name__)

GPU_STEPS_PER_READING = 20  # reading a loss makes the host wait for the GPU


class Trainer:
    """One rank's part of a run. All ranks must make the same calls, in the same order."""

    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        context: ParallelContext,
        custom: Custom = BUILT_IN,
        saved: Checkpoint | None = None,
    ) -> None:
        """`custom` has the parts that the user replaces. `saved` is a checkpoint to resume."""
        self.config, self.dataset = config, dataset
        self.context, self.ranks = context, context.ranks
        self.precision = Precision.choose(config.precision, self.ranks.device)
        self.meter = Meter(self.ranks, config.train.batch_size)
        self.own_net = describe_own_net(config, dataset.classes, custom.model, context.plan.trace)
        self.own_parts = custom.describe(context.plan)

        dtype = self.precision.dtype
        net, self.statistics = starting_net(config, dataset, custom.model, saved, dtype)
        self._set_up_step(context.parallelize(net, dtype), custom.on(self.ranks.device, dtype))

        self.steps_per_epoch = len(dataset.train) // config.train.batch_size
        self.last_step = config.train.last_step(self.steps_per_epoch)
        self.schedule = Schedule.plan(
            config.recipe, config.train.epochs, self.steps_per_epoch, config.train.batch_size
        )
        self.steps_done = 0
        self.history: list[Validation] = []
        self._earlier_speed: Speed = {"images_per_second": 0.0}
        if saved:
            self._restore(saved)

        transform = None if custom.transform is None else self._transform
        self.loader = TrainLoader(
            config,
            dataset.train,
            self.statistics,
            self.schedule,
            context,
            self.precision,
            transform,
        )
        self.graph = GraphedStep(self._unpack_and_step, self.optimiser, context)
        self.callbacks: Sequence[Callback] = ()

    def _set_up_step(self, net: nn.Module, custom: Custom = BUILT_IN) -> None:
        """`net` is this rank's part."""
        plan, train, dtype = self.context.plan, self.config.train, DTYPES[self.precision.name]
        self.net, self.custom = net, custom
        if plan.trace.takes_channels_last:
            rows = plan.rows_at_once(self.ranks.rank, train.batch_size)
            accelerate(
                net,
                dtype,
                kernels=train.kernels,
                compile_for=rows if train.compile else None,
                unshuffle_conv1=train.unshuffle_conv1,
                dense_columns=train.dense_columns,
                trace=plan.trace,
            )
        self.uses_graph = (
            train.cuda_graph
            and is_asynchronous(self.ranks.wire)  # gloo sends through the host
            and not plan.cuts  # a pipeline's schedule runs on the host
            and dtype != torch.float64  # a graph's learning rates are in fp32
        )
        code = " and ".join(["net's own code"] * bool(plan.trace.obstacle) + custom.code)
        if self.uses_graph and code:
            logger.info(f"The steps run eagerly, since a CUDA graph would skip your {code}.")
            self.uses_graph = False
        self.optimiser = self._choose_optimiser()
        self.scaler = LossScaler(self.ranks) if dtype == torch.float16 else None
        self.errors = metrics.ErrorCounter(self.context)
        self._masks = self.context.dropout_masks(train.batch_size)
        self._mixup_weight: Tensor | None = None
        self._pipeline = None
        if plan.cuts:
            from alexnet.parallel.pipeline import Pipeline  # which takes seconds to import

            self._pipeline = Pipeline(
                self.context, train.batch_size, dtype, self.forward, self.loss
            )

    def _choose_optimiser(self) -> Optimiser | TorchOptimiser:
        net, recipe = self.net, self.config.recipe
        names = [layer.name for layer in self.context.plan.trace.weighted] or [""]
        settings = self.uses_graph, names[0], names[-1]
        if self.custom.optimizer is not None:
            return TorchOptimiser(net, recipe, self.custom.make_optimizer, *settings)
        decays = dict(zip(names, recipe.decay_multipliers or (), strict=False))
        if recipe.optimizer == "adamw":
            make = partial(adamw, recipe, self.uses_graph)
            return TorchOptimiser(net, recipe, make, *settings, decays)
        return Optimiser(net, recipe, *settings, decays)

    # The step.

    def step(self, batch: Batch, rates: Mapping[str, float]) -> Tensor:
        """Run forward, backward and the update. Return this rank's part of the mean loss."""
        stopwatch = self.ranks.stopwatch
        stopwatch.switch("forward")
        self.net.train().zero_grad()
        self.optimiser.freeze(rates)
        self._mixup_weight = batch.mixup_weight
        if self.context.plan.trace.draws_at_random:  # a resumed run must repeat those draws
            draws = generator(self.config.seed, "the net", self.steps_done, self.ranks.rank)
            torch.manual_seed(draws.integers(2**63))

        if self._pipeline:  # its schedule calls `forward` and `loss` for each micro-batch
            loss = self._pipeline.step(batch.images, batch.keep, batch.labels)
        else:
            loss = self.loss(self.forward(batch.images, batch.keep), batch.labels)
            stopwatch.switch("backward")
            if loss.requires_grad:  # it does not if every layer is frozen
                loss.backward()
        self.context.finish_gradients()

        stopwatch.switch("update")
        if not self.scaler:
            self.optimiser.step(rates)
            return loss.detach()
        loss = loss.detach() / self.scaler.scale  # a power of two, so this is exact
        gradients = (each.grad for each in self.net.parameters() if each.grad is not None)
        overflowed = self.scaler.overflowed(gradients)
        self.optimiser.step(rates, self.scaler.scale, overflowed)
        self.scaler.update(overflowed)
        return loss

    def forward(self, images: Tensor, keep: Sequence[Tensor]) -> Tensor:
        give_masks(self.net, self._masks, keep)
        if not self.config.recipe.dropout_masks:
            for mask in self._masks:
                self.net.get_submodule(mask.layer).eval()
        with self.precision.autocast():
            logits: Tensor = self.net(images)
        return logits

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Section 3.5's objective: these rows' share of the whole batch's mean cross-entropy."""
        logits = logits.to(self.precision.dtype)
        if self._mixup_weight is None:
            loss = self._summed_loss(logits, labels)
        else:
            labels, partners = labels.unbind(1)
            own, other = self._summed_loss(logits, labels), self._summed_loss(logits, partners)
            loss = self._mixup_weight * own + (1 - self._mixup_weight) * other
        self.errors.add(logits, labels)
        loss = loss / self.config.train.batch_size
        return loss * self.scaler.scale if self.scaler else loss

    def _summed_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.custom.loss is not None:
            return len(labels) * self.custom.mean_loss(logits, labels)
        smoothing = self.config.recipe.label_smoothing
        return F.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)

    def train_on(self, buffer: Tensor, rates: Mapping[str, float]) -> Tensor:
        """Take a step on one of the loader's buffers, through a CUDA graph where there is one."""
        return (self.graph if self.uses_graph else self._unpack_and_step)(buffer, rates)

    def _unpack_and_step(self, buffer: Tensor, rates: Mapping[str, float]) -> Tensor:
        with self._seeded("training"):
            return self.step(self.loader.unpack(buffer), rates)

    def _transform(self, images: Tensor) -> Tensor:
        return self.custom.transformed(images, self.steps_done + 1)

    def _seeded(self, purpose: str) -> AbstractContextManager[None]:
        """The user's functions draw the same random numbers on all ranks, and after a resume."""
        if not self.custom.functions:
            return nullcontext()
        draws = generator(self.config.seed, purpose, self.steps_done)
        return seeded_globals(draws, self.ranks.device)

    # The loop.

    def fit(self, callbacks: Sequence[Callback] = ()) -> metrics.Score:
        """Train up to the last step, and return the final errors."""
        self.callbacks = callbacks
        steps = range(self.steps_done, self.last_step)
        steps_per_reading = GPU_STEPS_PER_READING if is_asynchronous(self.ranks.device) else 1
        with ExitStack() as stack:
            for callback in reversed(callbacks):  # so that they also end in their order
                stack.enter_context(callback.running())
            stack.enter_context(closing(self.graph))
            buffers = stack.enter_context(closing(self.loader.buffers(steps)))

            was_stopped_while_validating = self.at_epoch_end and not self.is_scored
            if was_stopped_while_validating and self.end_epoch(self.validate(views=1)):
                steps = range(0)
            self.meter.forget_other_work()
            losses: list[Tensor] = []
            for step in steps:
                self.ranks.stopwatch.switch("data")
                losses.append(self.train_on(next(buffers), self.schedule.rates(step)))
                self.steps_done += 1
                self.notify("on_step_launched")
                if len(losses) == steps_per_reading or self.at_epoch_end or step == steps[-1]:
                    self.read_losses(losses)
                    losses.clear()
                    self.notify("on_pause")
                if self.at_epoch_end and self.end_epoch(self.validate(views=1)):
                    break
            if not self.is_scored:
                self.end_epoch(self.validate(views=1))
        views = self.config.eval.views
        return self.validate(views) if views > 1 else self.latest_score

    def read_losses(self, shares: list[Tensor]) -> list[float]:
        """Wait for the latest steps, and sum their losses over the ranks that divide the batch."""
        self.meter.read(len(shares))
        losses: list[float] = self.context.sum_over_batch(torch.stack(shares)).tolist()
        for step, loss in enumerate(losses, start=self.steps_done - len(losses)):
            rate = self.schedule.rates(step)["weight"]
            self.notify("on_step_end", Step(step=step + 1, loss=loss, lr=rate))
        return losses

    def end_epoch(self, score: metrics.Score) -> bool:
        """Record the errors after an epoch, or after the part of one with which a run ends.

        Return whether a callback asks to stop.
        """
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
        self.notify("on_validation_end", record)
        answers = self.notify("on_epoch_end", record) if self.at_epoch_end else []
        return any(self.ranks.all_gather_object(any(answers)))

    def validate(self, views: int) -> metrics.Score:
        """Section 6: the errors on the validation images, with one crop of each or with ten."""
        images, precision = self.dataset.val, self.precision
        size, workers = self.config.eval.batch_size, self.config.data.workers
        mean = central_mean(self.statistics.mean, self.config.model.crop_size)
        mean = mean.to(precision.device, precision.dtype)
        self.context.share_buffers(self.net)
        totals = torch.zeros(4, dtype=torch.float64, device=precision.device)
        batches = metrics.validation_batches(images, images.labels, size, self.context, workers)
        transform = partial(self.custom.transformed, step=self.steps_done)
        count = math.ceil(len(images) / size)
        with progress("Validating", count, "batches") as bar, self._seeded("validation"):
            for pixels, labels in batches:
                found = metrics.log_probabilities(
                    self.net, pixels, mean, views, precision, transform
                )
                totals += metrics.tally(found, labels).sum(0)
                bar.advance()
                self.notify("on_validation_batch_end")
        return metrics.score(self.context.sum_over_batch(totals), len(images))

    def notify(self, event: str, *arguments: object) -> list[object]:
        return [getattr(callback, event)(*arguments) for callback in self.callbacks]

    # The run's state, and its way into and out of a checkpoint.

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
        """The speed of this process's steps, or of the previous one's if none were left to do."""
        return self.meter.summary() if self.meter.steps else self._earlier_speed

    def kernels(self) -> dict[str, str]:
        """What the input, each fused layer and the step ran on."""
        own = {
            **(
                {"input": "triton"} if self.loader.is_fused and self.context.stages.is_first else {}
            ),
            **describe_kernels(self.net),
            "step": "CUDA graph" if self.graph.is_captured else "eager",
        }
        return agreed_kernels(self.ranks.all_gather_object((self.context.stages.rank, own)))

    def checkpoint(self) -> Checkpoint:
        """A snapshot that later steps leave alone. Only the first rank's holds the tensors."""
        dataset = self.dataset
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
            **self.optimiser.save(self.context),
            loss_scaler=self.scaler.state() if self.scaler else None,
            schedule=asdict(self.schedule.state),
            step=self.steps_done,
            history=deepcopy(self.history),
            speed=self.speed(),
            log_sizes={},  # the loggers fill these in
            training_counts=self.errors.counts(),
            own_net=self.own_net,
            own_parts=self.own_parts,
        )

    def _restore(self, saved: Checkpoint) -> None:
        self.optimiser.load(self.context, saved)
        if self.scaler and saved.loss_scaler:
            self.scaler = LossScaler(self.ranks, *saved.loss_scaler)
        self.errors.restart(saved.training_counts)
        self.schedule.state = ScheduleState(**saved.schedule)
        self.steps_done, self.history, self._earlier_speed = saved.step, saved.history, saved.speed
