"""The training loop. Every rank of every strategy runs these same lines."""

import logging
import math
import time
from contextlib import closing

import torch
from torch import Tensor

from alexnet.data.augment import central_mean
from alexnet.devices import is_asynchronous
from alexnet.errors import Diverged
from alexnet.reporting.console import progress
from alexnet.signals import Stopped, StopRequest
from alexnet.training._bulletin import Bulletin
from alexnet.training._guards import error_at_chance, warn_if_still_at_chance
from alexnet.training._loading_advice import advise_on_loading
from alexnet.training._saver import Saver
from alexnet.training._stepper import Stepper
from alexnet.training.feed import Feed
from alexnet.training.folder import RunFolder
from alexnet.training.journal import Journal
from alexnet.training.meter import DATA_WAIT_LIMIT
from alexnet.training.metrics import Score, log_probabilities, score, tally, validation_batches
from alexnet.training.profiling import traced
from alexnet.training.records import Validation
from alexnet.training.state import RunState

logger = logging.getLogger(__name__)

GPU_STEPS_PER_READING = 20  # reading a loss makes the host wait for the GPU


class Loop:
    def __init__(self, state: RunState, folder: RunFolder, stop: StopRequest) -> None:
        self.state, self.folder, self.stop = state, folder, stop
        self.config, self.ranks = state.config, state.strategy.ranks
        self.journal = Journal(folder, state.step, state.log_sizes) if self.ranks.is_first else None
        self.feed = Feed(
            self.config,
            state.dataset.train,
            state.statistics,
            state.schedule,
            state.strategy,
            state.learner.precision,
        )
        self.stepper = Stepper(state.learner, self.feed)
        self.bulletin = Bulletin(state)
        if self.journal:
            self.journal.log_settings(self.config)
            self.bulletin.introduce_reference(folder.tensorboard)
        self._saver = Saver(folder)
        self.saved_at = time.monotonic()
        self._unwritten: list[tuple[int, float, float, float]] = []

    def run(self) -> Score:
        state, config = self.state, self.config
        last_step = config.train.last_step(state.steps_per_epoch)
        steps = range(state.step, last_step)
        steps_per_reading = GPU_STEPS_PER_READING if is_asynchronous(self.ranks.device) else 1
        trace = self.folder.path / f"trace-rank{self.ranks.rank}.json"
        if state.at_epoch_end and not state.is_scored:  # the run was stopped while validating
            self.validate_and_save()

        with (
            self._saver.in_background(),
            closing(self.stepper),
            closing(self.feed.parcels(steps)) as parcels,
            progress("Training", last_step, "steps", done=state.step) as bar,
            traced(trace if config.train.profile else None, len(steps)) as end_traced_step,
        ):
            losses: list[Tensor] = []
            state.meter.forget_other_work()
            for step in steps:
                self.ranks.stopwatch.switch("data")
                losses.append(self.stepper(next(parcels), state.schedule.rates(step)))
                state.step += 1
                end_traced_step()
                if (
                    state.at_epoch_end
                    or state.step == last_step
                    or len(losses) == steps_per_reading
                ):
                    bar.advance(len(losses), self.record(losses))
                    losses.clear()
                    self.obey_signals_and_timer()
                if state.at_epoch_end:
                    self.validate_and_save()

        if not state.is_scored:
            self.validate_and_save()
        if config.eval.views > 1:
            return self.validate(config.eval.views)
        return state.latest_score

    def record(self, partial_losses: list[Tensor]) -> str:
        """Log the latest steps, and return a line for the progress bar."""
        state = self.state
        self._write_steps()  # those of the last reading, while a GPU is still busy with these
        state.meter.read(len(partial_losses))
        if self._saver.has_just_finished():
            state.meter.forget_other_work()
        speed = state.meter.images_per_second
        losses = state.strategy.over_batch(torch.stack(partial_losses)).tolist()
        for step, loss in enumerate(losses, start=state.step - len(losses)):
            if not math.isfinite(loss):
                self._write_steps()
                raise self.diverged(f"The loss is {loss} at step {step + 1}")
            self._unwritten.append((step + 1, loss, state.schedule.rates(step)["weight"], speed))
        if not is_asynchronous(self.ranks.device):
            self._write_steps()
        epoch = math.ceil(state.step / state.steps_per_epoch)
        return f"epoch {epoch}, loss {losses[-1]:.3f}, {speed:,.0f} images/s"

    def _write_steps(self) -> None:
        if self.journal:
            for entry in self._unwritten:
                self.journal.log_step(*entry)
        self._unwritten.clear()

    def obey_signals_and_timer(self) -> None:
        """Ranks have their own clocks and get signals at different times, so they confer."""
        due = time.monotonic() - self.saved_at >= 60 * self.config.train.checkpoint_minutes
        votes = self.ranks.all_gather_object((self.stop.signal_number, due))
        signals, timers = zip(*votes, strict=True)
        if any(signals):
            self._saver.leave_background()
        if any(signals) or any(timers):
            self.save()
        if any(signals):
            logger.info(f"Stopped after step {self.state.step}, and saved {self.folder.last}.")
            self.ranks.barrier()  # a rank that left now could get the first one killed
            raise Stopped(max(signals))

    def validate(self, views: int) -> Score:
        self._write_steps()
        state, config, images = self.state, self.config, self.state.dataset.val
        net, precision = state.learner.net, state.learner.precision
        mean = central_mean(state.statistics.mean, config.model.crop_size)
        mean = mean.to(precision.device, precision.dtype)
        size, workers = config.eval.batch_size, config.data.workers
        totals = torch.zeros(4, dtype=torch.float64, device=precision.device)
        batches = validation_batches(images, images.labels, size, state.strategy, workers)
        with progress("Validating", math.ceil(len(images) / size), "batches") as bar:
            for pixels, labels in batches:
                found = log_probabilities(net, pixels, mean, views, precision)
                totals += tally(found, labels).sum(0)
                bar.advance()
                # Schedulers allow half a minute after a signal, and validation can take longer.
                if any(self.ranks.all_gather_object(self.stop.signal_number)):
                    self.obey_signals_and_timer()
        result = score(state.strategy.over_batch(totals), len(images))
        if not math.isfinite(result.loss):
            raise self.diverged(f"The validation loss is {result.loss} after step {state.step}")
        return result

    def validate_and_save(self) -> None:
        state = self.state
        result = self.validate(views=1)
        epoch = state.step / state.steps_per_epoch
        entry: Validation = {
            "step": state.step,
            "epoch": epoch,
            "top1_error": result.top1_error,
            "top5_error": result.top5_error,
            "loss": result.loss,
            "images": result.images,
            **state.learner.errors.in_percent(),
        }
        state.history.append(entry)
        if state.at_epoch_end:
            state.learner.errors.restart()
            chance = error_at_chance(state.dataset.val.labels)
            if result.top1_error < chance:  # a net that has yet to start is on no plateau
                state.schedule.end_epoch(state.step, result.top1_error)
            epochs = [each for each in state.history if each["epoch"].is_integer()]
            warn_if_still_at_chance([each["top1_error"] for each in epochs], chance)
        self.bulletin.announce(entry, self.describe_speed())
        self.save(validation=entry)

    def save(self, validation: Validation | None = None) -> None:
        state = self.state
        self._write_steps()
        finite = all(each.isfinite().all() for each in state.learner.net.parameters())
        if not all(self.ranks.all_gather_object(finite)):
            raise self.diverged(f"The weights are no longer finite after step {state.step}")
        self._saver.wait()  # one snapshot at a time
        checkpoint = state.checkpoint()
        if self.journal:
            if validation:
                self.journal.log_validation(validation, checkpoint.model, self.config.model.columns)
            best = min(state.history, key=lambda each: each["top1_error"], default=None)
            self._saver.save(checkpoint, self.journal, bool(validation) and validation is best)
        del checkpoint
        state.meter.forget_other_work(self._saver.snapshot_bytes)
        self.saved_at = time.monotonic()

    def describe_speed(self) -> str:
        meter = self.state.meter
        if not meter.steps:
            return ""
        text = f"; {meter.images_per_second:,.0f} images/s, {meter.data_share:.0%} waiting for data"
        if meter.data_share > DATA_WAIT_LIMIT:
            text += f" ({advise_on_loading(self.state.dataset, self.config.data.workers)})"
        if self.ranks.size > 1:
            text += f", {meter.idle_share:.0%} for other ranks"
        return text

    def diverged(self, what: str) -> Diverged:
        """All ranks must call this together, so that none ends the run during a save."""
        self._saver.wait()
        self.ranks.barrier()
        kept = (
            f"{self.folder.last} is as it was" if self.folder.last.exists() else "Nothing is saved"
        )
        return Diverged(
            f"{what}, so the run has stopped. {kept}.\n"
            "In a new run_dir, lower recipe.lr, or warm it up with recipe.scale_lr=true; "
            "in place of precision=fp16, use bf16 or fp32."
        )
