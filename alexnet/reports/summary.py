"""Figure 2 as a table of layers, and a table of what each rank holds and sends."""

from dataclasses import dataclass
from math import prod

from alexnet.model.config import ModelConfig
from alexnet.model.layers import short_name
from alexnet.model.receptive_fields import receptive_fields
from alexnet.model.tracing import Trace
from alexnet.parallel.costs import Costs, RankCosts
from alexnet.reports.tables import table


@dataclass(frozen=True)
class LayerSummary:
    name: str
    output: tuple[int, ...]  # for one image, over all columns
    parameters: int
    multiply_adds: int  # forward, for one image
    receptive_field: int  # the side of the pixels that one output depends on, at most the crop
    crosses_columns: bool
    # These two are for one rank and training step.
    activation_bytes: int  # its part of the layer's output
    bytes_sent: int


def summarise_layers(config: ModelConfig, trace: Trace, rank: RankCosts) -> list[LayerSummary]:
    """Activation functions and dropout get no row, since they change neither shape nor field."""
    fields, rows, sent = receptive_fields(config, trace), [], 0
    for layer in trace.layers:
        sent += rank.bytes_sent_by_layer.get(layer.name, 0)  # a `Crossing` sends for the next row
        reads_all_channels = layer.groups == 1 and layer is not trace.layers[0]
        if layer.has_own_output:
            rows.append(
                LayerSummary(
                    name=short_name(layer.name),
                    output=layer.output,
                    parameters=sum(map(prod, layer.parameters.values())),
                    multiply_adds=layer.multiply_adds,
                    receptive_field=min(fields[layer.name].side, config.crop_size),
                    crosses_columns=reads_all_channels and config.columns > 1,
                    activation_bytes=rank.output_bytes_by_layer.get(layer.name, 0),
                    bytes_sent=sent,
                )
            )
            sent = 0
    return rows


def describe_layers(layers: list[LayerSummary]) -> str:
    def sums(some: list[LayerSummary]) -> dict[str, str]:
        return {
            "Parameters": _count(sum(each.parameters for each in some)),
            "Multiply-adds": _count(sum(each.multiply_adds for each in some)),
            "Activations, MB": _megabytes(sum(each.activation_bytes for each in some)),
            "Sent, MB": _megabytes(sum(each.bytes_sent for each in some)),
        }

    rows = [
        {
            "Layer": each.name,
            "Output": "×".join(map(str, each.output)),
            "Receptive field": each.receptive_field,
            "Crossing": "yes" if each.crosses_columns else "no",
            **sums([each]),
        }
        for each in layers
    ]
    return table([*rows, {"Layer": "Total", **sums(layers)}])


def describe_ranks(costs: Costs) -> str:
    """A column of the table per rank. Neighbours that are alike share one."""
    layers = dict.fromkeys(layer for rank in costs.ranks for layer in rank.parameters)
    columns: list[tuple[list[int], dict[str, str]]] = []
    for rank in costs.ranks:
        cells = {f"Parameters of {name}": _count(rank.parameters.get(name, 0)) for name in layers}
        cells |= {
            "Parameters in all": f"{sum(rank.parameters.values()):,}",
            "Images loaded": f"{rank.images:,}",
            "MB sent: activations and their gradients": f"{rank.activation_bytes_sent / 1e6:,.2f}",
            "MB sent: the weights' gradients": f"{rank.gradient_bytes_sent / 1e6:,.2f}",
            "MB sent in all": f"{rank.bytes_sent / 1e6:,.2f}",
        }
        if columns and columns[-1][1] == cells:
            columns[-1][0].append(rank.rank)
        else:
            columns.append(([rank.rank], cells))
    rows = [
        {"": name} | {_heading(ranks): cells[name] for ranks, cells in columns}
        for name in columns[0][1]
    ]
    reason = f"\nChosen because {costs.reason}" if costs.reason else ""
    idle = f"\n\nBy arithmetic alone, a stage is idle for {costs.idle_share:.0%} of the step."
    return f"parallel={costs.description}{reason}\n\n{table(rows)}{idle * bool(costs.idle_share)}"


def _heading(ranks: list[int]) -> str:
    return f"Rank {ranks[0]}" if len(ranks) == 1 else f"Each of ranks {ranks[0]}–{ranks[-1]}"


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.2f}" if size else ""
