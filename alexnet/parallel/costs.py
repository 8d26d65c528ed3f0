"""What each rank would hold, compute and send in a training step, without starting any."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from statistics import fmean

import torch

from alexnet.model.config import ModelConfig
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.plan import Axes, LayerPlan, Plan
from alexnet.parallel.planner import Planner
from alexnet.parallel.strategy import Strategy

# Beside a layer's output lie those of its norms and its activation, and their gradients.
COPIES_OF_OUTPUTS = 6


@dataclass(frozen=True)
class RankCosts:
    rank: int
    parameters: dict[str, int]  # by layer, of the layers that it holds
    images: int  # that it loads
    flops: float
    weight_bytes: int  # without their gradients and momentum
    activation_bytes: int  # the layers' outputs that it holds at once, without their gradients
    memory_bytes: int  # a rough estimate of all that it needs
    activation_bytes_sent: int  # with their gradients
    gradient_bytes_sent: int  # of the weights; an all-reduce counts as a ring
    bytes_sent_by_layer: dict[str, int]  # both of those, for the layers that send any
    output_bytes_by_layer: dict[str, int]  # its part of each output, for all the step's images

    @property
    def bytes_sent(self) -> int:
        return self.activation_bytes_sent + self.gradient_bytes_sent


@dataclass(frozen=True)
class Costs:
    description: str
    ranks: list[RankCosts]
    idle_share: float  # of a pipeline's step, if time went by arithmetic alone
    reason: str = ""  # why `parallel=auto` chose it


def step_costs(
    strategy: Strategy,
    world_size: int,
    model: ModelConfig,
    batch_size: int = 128,
    classes: int = 1000,
    dtype: torch.dtype = torch.float32,
    *,
    cut: str | None = None,
    micro_batches: int | None = None,
) -> Costs:
    """`dtype` is the type computed in. What cannot run is refused, as `train` would refuse it."""
    planner = Planner(trace_alexnet(model, classes), batch_size, cut, micro_batches)
    return plan_costs(planner.plan(strategy, world_size), batch_size, dtype)


def plan_costs(plan: Plan, batch_size: int, dtype: torch.dtype) -> Costs:
    ranks = [_rank_costs(plan, rank, batch_size, dtype) for rank in range(plan.size)]
    # The first micro-batch passes through every stage, and the others follow at the slowest's pace.
    stages = list({plan.stage(each.rank): each.flops for each in ranks}.values())
    step = (sum(stages) + (plan.micro_batches - 1) * max(stages)) / plan.micro_batches
    idle_share = 1 - fmean(stages) / step if plan.cuts else 0.0
    return Costs(str(plan), ranks, idle_share, plan.reason)


def _rank_costs(plan: Plan, rank: int, batch_size: int, dtype: torch.dtype) -> RankCosts:
    stage, flops, wide = plan.stage(rank), plan.trace.training_flops(), _wide_bytes(dtype)
    held = [each for each in plan.layers if each.stage == stage]
    work = maps = 0.0
    outputs = {}
    for each in held:
        name, rows = each.layer.name, len(plan.rows(rank, each, batch_size))
        outputs[name] = _output_values(plan, each, rows) * dtype.itemsize
        if each.layer.is_weighted:
            work += rows * flops[name] / plan.mesh.count(each.output_axes | each.sum_axes)
            maps += COPIES_OF_OUTPUTS * outputs[name]
    parameters = {name: sum(each.values()) for name, each in _shard_sizes(plan, stage).items()}
    activations = _activations_sent(plan, rank, batch_size, dtype)
    gradients = {name: wide * values for name, values in _reduced_values(plan, stage).items()}
    sent = {name: activations.get(name, 0) + gradients.get(name, 0) for name in outputs}

    in_flight = min(1, (len(plan.cuts) + 1 - stage) / plan.micro_batches)
    own_outputs = (outputs[each.layer.name] for each in held if each.layer.has_own_output)
    # A parameter has its gradient and its momentum beside it, and under autocast a narrow copy.
    per_parameter = 3 * wide + dtype.itemsize * (dtype.itemsize < wide)
    return RankCosts(
        rank,
        parameters,
        images=len(plan.rows(rank, plan.layers[0], batch_size)) if stage == 0 else 0,
        flops=work,
        weight_bytes=wide * sum(parameters.values()),
        activation_bytes=round(in_flight * sum(own_outputs)),
        memory_bytes=round(per_parameter * sum(parameters.values()) + in_flight * maps),
        activation_bytes_sent=round(sum(activations.values())),
        gradient_bytes_sent=round(sum(gradients.values())),
        bytes_sent_by_layer={name: round(size) for name, size in sent.items() if size},
        output_bytes_by_layer=outputs,
    )


def _activations_sent(
    plan: Plan, rank: int, batch_size: int, dtype: torch.dtype
) -> dict[str, float]:
    """By layer, the bytes that a rank sends in the forward and backward passes themselves."""
    stage, wide, sent = plan.stage(rank), _wide_bytes(dtype), defaultdict[str, float](float)
    for below, above in pairwise(plan.layers):
        name, rows = above.layer.name, len(plan.rows(rank, below, batch_size))
        arriving = _output_values(plan, below, rows) * dtype.itemsize
        if below.stage == stage != above.stage:  # the maps go up to the next stage
            sent[plan.cuts[stage]] += arriving
        if below.stage != stage == above.stage:  # and their gradient comes down
            sent[name] += arriving
        for axes, _ in above.gathers if above.stage == stage else ():
            ranks = plan.mesh.count(axes)
            sent[name] += 2 * (ranks - 1) * arriving  # an all-gather, and a reduce-scatter
            arriving *= ranks
    first_trained = next((each for each in plan.layers if each.layer.parameters), None)
    for each in (each for each in plan.layers if each.stage == stage):
        name, rows = each.layer.name, len(plan.rows(rank, each, batch_size))
        sent[name] += _ring(plan, each.sum_axes) * _output_values(plan, each, rows) * wide
        if each.layer.type.startswith("BatchNorm"):
            # It sums each channel's values and squares, and a count. The backward pass sums their
            # gradients, if a layer below needs them.
            channels = each.layer.output[0] // plan.mesh.count(each.output_axes)
            passes = 1 if each is first_trained else 2
            sent[name] += _ring(plan, each.batch_axes) * passes * (2 * channels + 1) * wide
    return sent


def _output_values(plan: Plan, layer: LayerPlan, rows: int) -> int:
    return rows * prod(layer.layer.output) // plan.mesh.count(layer.output_axes)


def _wide_bytes(dtype: torch.dtype) -> int:
    """The size of a weight, a gradient, a logit or a statistic, which autocast leaves in fp32."""
    return max(dtype.itemsize, 4)


def _shard_sizes(plan: Plan, stage: int) -> dict[str, dict[str, int]]:
    """For each of a stage's layers that has parameters, the values that a rank holds of each."""
    return {
        each.layer.name: {
            name: prod(shape) // plan.mesh.count(plan.tensor(name).shards)
            for name, shape in each.layer.parameters.items()
        }
        for each in plan.layers
        if each.stage == stage and each.layer.parameters
    }


def _reduced_values(plan: Plan, stage: int) -> dict[str, float]:
    """By layer, the values that a rank sends in the all-reduce of the gradients."""
    return {
        layer: sum(size * _ring(plan, plan.tensor(name).reduces) for name, size in sizes.items())
        for layer, sizes in _shard_sizes(plan, stage).items()
    }


def _ring(plan: Plan, axes: Axes) -> float:
    """How many times a rank sends a tensor in a ring all-reduce."""
    ranks = plan.mesh.count(axes)
    return 2 * (ranks - 1) / ranks
