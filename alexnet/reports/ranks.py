"""What each rank of a strategy holds and sends, as a table."""

from alexnet.parallel.costs import Costs
from alexnet.reports.tables import plain_table


def describe_ranks(costs: Costs, batch_size: int, precision: str) -> str:
    """A column per rank. Neighbours that are alike share one."""
    layers = dict.fromkeys(layer for rank in costs.ranks for layer in rank.parameters)
    columns: list[tuple[list[int], dict[str, str]]] = []
    for rank in costs.ranks:
        held = {layer: f"{count:,}" for layer, count in rank.parameters.items()}
        cells = {f"Parameters of {layer}": held.get(layer, "") for layer in layers} | {
            "Parameters in all": f"{sum(rank.parameters.values()):,}",
            "Images loaded": f"{rank.images:,}",
            "MB sent for activations": f"{rank.activation_bytes_sent / 1e6:,.2f}",
            "MB sent for weights": f"{rank.gradient_bytes_sent / 1e6:,.2f}",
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
    idle = f"\nBy arithmetic alone, a stage is idle for {costs.idle_share:.0%} of the step."
    reason = f"\nChosen because {costs.reason}" if costs.reason else ""
    return (
        f"parallel={costs.description}{reason}\n\n"
        f"{plain_table(rows, numbers=range(1, 1 + len(columns)))}\n\n"
        f"Counted for one training step of {batch_size:,} images in {precision}. For activations, "
        "a rank sends\ntheir values and their gradients. For weights, it sends only the gradients."
        f"{idle if costs.idle_share else ''}"
    )


def _heading(ranks: list[int]) -> str:
    return f"Rank {ranks[0]}" if len(ranks) == 1 else f"Each of ranks {ranks[0]}–{ranks[-1]}"
