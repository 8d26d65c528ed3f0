"""Section 5: the learning rates at each step, and whether the colour noise is on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from alexnet.model.tracing import Trace
from alexnet.training.recipe import RecipeConfig

PAPER_BATCH_SIZE = 128
CONV1_SLOWDOWN = 1000  # from 0.01 to 1e-5


@dataclass
class ScheduleState:
    """What a checkpoint keeps. Milestones are in steps, and fixed at a run's first start."""

    batch_scale: float
    warmup: int
    lr_drops: list[int]  # a plateau adds one
    colour_noise_off: int | None
    conv1_slowed: int | None
    conv1_frozen: int | None
    plateau_drops: int = 0
    plateau_error: float | None = None  # the error to beat
    stalled_epochs: int = 0
    cosine_end: int | None = None  # the steps in all, if the rate follows a cosine
    epochs: int = 0  # the length of the run that the milestones were stretched to


@dataclass
class Schedule:
    """A *milestone* is the first step with a new setting. Steps count from 0 here."""

    recipe: RecipeConfig
    state: ScheduleState

    @classmethod
    def stretched(
        cls, recipe: RecipeConfig, epochs: int, steps_per_epoch: int, batch_size: int
    ) -> Self:
        """The recipe's milestones, stretched or shrunk from its own length to `epochs`."""

        def step_of(epoch: float) -> int:
            return round(epoch * epochs * steps_per_epoch / recipe.epochs)

        def optional(epoch: float | None) -> int | None:
            return None if epoch is None else step_of(epoch)

        is_cosine = recipe.schedule == "cosine"
        state = ScheduleState(
            batch_scale=batch_size / PAPER_BATCH_SIZE if recipe.scale_lr else 1.0,
            warmup=step_of(recipe.warmup_epochs) if recipe.scale_lr or recipe.warmup else 0,
            lr_drops=[] if is_cosine else [step_of(epoch) for epoch in recipe.lr_drops],
            colour_noise_off=optional(recipe.colour_noise_off),
            conv1_slowed=optional(recipe.conv1_slowed),
            conv1_frozen=optional(recipe.conv1_frozen),
            cosine_end=epochs * steps_per_epoch if is_cosine else None,
            epochs=epochs,
        )
        return cls(recipe, state)

    def rates(self, step: int) -> dict[str, float]:
        """The learning rates of the weights and of the biases. conv1 has two of its own."""
        recipe, state = self.recipe, self.state
        scale = state.batch_scale * min(1.0, (step + 1) / max(state.warmup, 1))
        if state.cosine_end and (falling := min(step, state.cosine_end - 1) - state.warmup) > 0:
            scale *= (1 + math.cos(math.pi * falling / (state.cosine_end - state.warmup))) / 2
        weights = scale * recipe.lr / 10 ** sum(step >= drop for drop in state.lr_drops)
        bias_lr = recipe.bias_lr if recipe.optimizer == "sgd" else None
        biases = weights if bias_lr is None else scale * bias_lr
        conv1_weights, conv1_biases = weights, biases
        if _reached(state.conv1_slowed, step):
            conv1_weights = scale * recipe.lr / CONV1_SLOWDOWN
        if _reached(state.conv1_frozen, step):
            conv1_weights = conv1_biases = 0.0
        return {
            "weight": weights,
            "bias": biases,
            "conv1.weight": conv1_weights,
            "conv1.bias": conv1_biases,
        }

    def has_colour_noise(self, step: int) -> bool:
        return self.recipe.colour_noise > 0 and not _reached(self.state.colour_noise_off, step)

    @property
    def stretches(self) -> bool:
        """Whether a longer run would have had another schedule."""
        state = self.state
        others = state.warmup, state.colour_noise_off, state.conv1_slowed, state.conv1_frozen
        return bool(state.cosine_end or len(state.lr_drops) > state.plateau_drops or any(others))

    def describe(self, steps_per_epoch: int) -> str:
        def epoch(step: int) -> str:
            return f"{round(step / steps_per_epoch, 2):g}"

        state, plateau = self.state, self.recipe.plateau
        rate = [f"rate {self.recipe.lr * state.batch_scale:g}"]
        if state.warmup:
            rate.append(f"reached after epoch {epoch(state.warmup)}")
        if state.cosine_end:
            rate.append(f"falling along a cosine until epoch {epoch(state.cosine_end)}")
        if drops := state.lr_drops:
            rate.append(f"÷ 10 after epoch{'s' * (len(drops) > 1)} {', '.join(map(epoch, drops))}")
        if left := plateau.drops - state.plateau_drops:
            rate.append(f"÷ 10 at up to {left} plateaus of {plateau.patience} epochs")
        others = {
            "colour noise off": state.colour_noise_off,
            "conv1 slowed": state.conv1_slowed,
            "conv1 frozen": state.conv1_frozen,
        }
        changes = [f"{what} after {epoch(at)}" for what, at in others.items() if at is not None]
        return "; ".join([", ".join(rate), *changes])

    def end_epoch(self, next_step: int, top1_error: float) -> None:
        """The paper's heuristic: divide the rate by 10 when the validation error stalls."""
        plateau, state = self.recipe.plateau, self.state
        if state.plateau_error is None or top1_error < state.plateau_error - plateau.min_gain:
            state.plateau_error, state.stalled_epochs = top1_error, 0
            return
        state.stalled_epochs += 1
        if state.stalled_epochs >= plateau.patience and state.plateau_drops < plateau.drops:
            state.lr_drops.append(next_step)
            state.plateau_drops += 1
            state.stalled_epochs = 0


def _reached(milestone: int | None, step: int) -> bool:
    return milestone is not None and step >= milestone


class ParameterGroup(NamedTuple):
    """The parameters that share a learning rate and a weight decay."""

    rate_name: str  # a key of `Schedule.rates`
    rate_factor: float  # that rate is multiplied by it
    weight_decay: float

    @classmethod
    def of(cls, name: str, recipe: RecipeConfig, trace: Trace) -> Self:
        """The first layer takes the schedule's rates for conv1, whatever it is called."""
        layers = [layer.name for layer in trace.weighted] or [""]
        decays = dict(zip(layers, recipe.decay_multipliers or (), strict=False))
        layer, kind = name.rpartition(".")[0], "bias" if name.endswith("bias") else "weight"
        return cls(
            rate_name=f"conv1.{kind}" if layer == layers[0] else kind,
            rate_factor=1.0 if layer == layers[-1] else recipe.lower_layers_rate,
            weight_decay=decays.get(layer, 1.0) * recipe.weight_decay,
        )

    def learning_rate(self, rates: Mapping[str, float]) -> float:
        return self.rate_factor * rates[self.rate_name]
