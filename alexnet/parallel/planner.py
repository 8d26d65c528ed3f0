"""Fitting a strategy to a number of ranks, a net and a batch, or saying why it does not fit."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from math import prod

from alexnet.errors import UserError, require, require_choice
from alexnet.model.tracing import Aspect, Trace
from alexnet.parallel.plan import Mesh, Plan, counted
from alexnet.parallel.strategy import STANDARD, Strategy

# More would leave the stages less idle, but each one passes over all the fully connected weights.
MICRO_BATCHES = 4
SUGGESTED_RANKS = 8


@dataclass(frozen=True)
class Planner:
    trace: Trace
    batch_size: int | None  # None in evaluation, which pads its batches
    cut: str | None = None
    micro_batches: int | None = None

    def plan(self, strategy: Strategy, size: int) -> Plan:
        """A refusal names the numbers of ranks and the strategies that would run."""
        try:
            return self._plan(strategy, size)
        except UserError as error:
            sizes = range(2, max(SUGGESTED_RANKS, 2 * size) + 1)
            lines = [str(error)]
            if same := [each.size for each in self.possible([strategy], sizes)]:
                name = f"parallel={strategy.name}"
                lines.append(f"{name} can run with parallel.world_size={_one_of(same)}.")
            if others := [each.strategy.name for each in self.possible(STANDARD, [size])]:
                lines.append(f"{counted(size, 'rank')} can run parallel={_one_of(others)}.")
            else:
                lines.append("Use parallel=single.")
            raise UserError("\n".join(lines)) from None

    def possible(self, strategies: Iterable[Strategy], sizes: Iterable[int]) -> list[Plan]:
        plans = []
        for size in sizes:
            for strategy in strategies:
                with suppress(UserError):
                    plans.append(self._plan(strategy, size))
        return plans

    def fixed_axes(self, strategy: Strategy) -> dict[str, int]:
        sizes, columns = strategy.mesh.items(), self.trace.columns
        return {axis: columns if n == "columns" else n for axis, n in sizes if n != "rest"}

    def _plan(self, strategy: Strategy, size: int) -> Plan:
        name, fixed = f"parallel={strategy.name}", self.fixed_axes(strategy)
        require(
            self.trace.columns > 1 or "columns" not in strategy.mesh.values(),
            f"The net has one column (model.columns=1), so {name} has nothing to split.",
        )
        least, can_grow = prod(fixed.values()), len(fixed) < len(strategy.mesh)
        require(
            size % least == 0 if can_grow else size == least,
            f"{name} runs on {'a multiple of ' * can_grow}{counted(least, 'rank')}, not {size}.",
        )
        mesh = Mesh({axis: fixed.get(axis, size // least) for axis in strategy.mesh})
        plan = Plan(strategy, mesh, self.trace)
        divides_weights = mesh.axes([*strategy.conv.weights, *strategy.fc.weights])
        _refuse_obstacle(plan, Aspect.WEIGHTS, divides_weights)
        _refuse_obstacle(plan, Aspect.DEPTH, plan.stage_axes)
        if divides_weights or plan.stage_axes:
            _check_layers(plan)
        if self.batch_size:
            _check_batch(plan, self.batch_size)
        if plan.stage_axes:
            plan = replace(plan, cuts=self._cuts(plan), micro_batches=self._micro_batches(plan))
            _check_stages(plan)
        _refuse_obstacle(plan, Aspect.BATCH, any(each.batch_axes for each in plan.layers))
        _refuse_obstacle(plan, Aspect.MICRO_BATCHES, plan.micro_batches > 1)
        return plan

    def _cuts(self, plan: Plan) -> tuple[str, ...]:
        """The cuts that leave the busiest stage the least arithmetic."""
        flops, stages = self.trace.training_flops(), plan.mesh.count(plan.stage_axes)
        names, work = list(flops), list(flops.values())
        require(
            stages <= len(names), f"{counted(len(names), 'layer')} cannot fill {stages} stages."
        )
        if self.cut:
            require_choice("parallel.cut", self.cut, names[:-1])

        def busiest(cuts: tuple[str, ...]) -> int:
            starts = [0, *(names.index(cut) + 1 for cut in cuts), len(names)]
            return max(sum(work[start:end]) for start, end in pairwise(starts))

        options = combinations(names[:-1], stages - 1)
        return min((cuts for cuts in options if not self.cut or self.cut in cuts), key=busiest)

    def _micro_batches(self, plan: Plan) -> int:
        if not self.batch_size:
            return 1
        rows, wanted = (
            self.batch_size // plan.mesh.count(plan.layers[0].batch_axes),
            self.micro_batches,
        )
        possible = [count for count in range(1, rows + 1) if rows % count == 0]
        require(
            wanted is None or wanted in possible,
            f"parallel.micro_batches={wanted} does not divide the {rows} images of a replica. "
            f"Use {_one_of(possible)}.",
        )
        return wanted or min(possible, key=lambda count: abs(count - MICRO_BATCHES))


def _refuse_obstacle(plan: Plan, part: Aspect, is_divided: object) -> None:
    if is_divided and part in plan.trace.indivisible:
        raise UserError(
            f"parallel={plan.strategy.name} divides {part.value}, so it would not compute the same "
            f"run as parallel=single: {plan.trace.indivisible[part]}."
        )


def _check_layers(plan: Plan) -> None:
    name = f"parallel={plan.strategy.name}"
    for each in plan.layers:
        layer = each.layer
        for axes, shape in ((each.input_axes, layer.input), (each.output_axes, layer.output)):
            _check_equal_parts(plan, f"the {shape[0]} channels of {layer}", shape[0], axes)
        if each.sum_axes:
            require(layer.groups == 1, f"{name} cannot divide {layer}, a last layer with groups.")
        elif not layer.is_weighted:
            require(
                layer.groups % plan.mesh.count(each.input_axes) == 0,
                f"{layer} normalises across its columns, so {name} cannot part them.",
            )


def _check_batch(plan: Plan, batch_size: int) -> None:
    first, last = plan.layers[0].batch_axes, plan.layers[-1].batch_axes
    # Rows that are gathered or sent need equal parts. Replicas alone may differ by a row.
    if first != last or plan.stage_axes:
        _check_equal_parts(plan, f"train.batch_size={batch_size}", batch_size, first | last)
    require(
        batch_size >= plan.mesh.count(first),
        f"train.batch_size={batch_size} is the global batch, and leaves some of {plan.size} ranks "
        "without an image.",
    )


def _check_stages(plan: Plan) -> None:
    stages: dict[str, int] = {}
    for each in plan.layers:
        require(
            stages.setdefault(each.layer.name, each.stage) == each.stage,
            f"{each.layer} runs on both sides of the pipeline's cut. Give each use its own module.",
        )


def _check_equal_parts(plan: Plan, what: str, count: int, axes: Iterable[str]) -> None:
    parts = plan.mesh.count(axes)
    require(
        count % parts == 0,
        f"parallel={plan.strategy.name} cannot divide {what} into {parts} equal parts.",
    )


def _one_of(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
