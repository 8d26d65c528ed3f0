"""The benchmark's results as Markdown."""

from typing import Any

from alexnet.data.catalogue import IMAGENET_COUNTS
from alexnet.reporting.machine import count_devices, describe_cores, summarise_machine
from alexnet.reporting.tables import markdown, markdown_table


def describe_contest(contest: dict[str, Any]) -> str:
    contenders = contest["contenders"]
    rows, cores, on_gpu = [], contest.get("cores_per_rank"), contest["device"] == "cuda"
    references = {
        f"× {(each['baseline'] or 'single').replace('_', ' ')}": each["training"]["median"]
        for each in contenders
        if (each is contenders[0] and each["world_size"] == 1 and not each["baseline"])
        or (each["baseline"] and (each["keeps_memory"] or on_gpu))
    }
    for each in contenders:
        speed = each["training"]["median"]
        devices = count_devices(contest["machine"], contest["device"], each["world_size"], cores)
        # A CPU's peak is known only where the allocator keeps what is freed.
        peak = each.get("peak_memory_bytes") if each["keeps_memory"] or on_gpu else None
        share = speed * each["flops_per_image"] / (devices * contest["matrix_flops"])
        rows.append(
            {
                "Net, strategy": each["name"],
                "Ranks": each["world_size"],
                "Training, images/s": _spread(each["training"]),
                **{title: f"{speed / theirs:.2f}" for title, theirs in references.items()},
                "Of matrix rate": f"{share:.0%}",
                "90 ImageNet epochs, h": f"{90 * _epoch_seconds(each) / 3600:,.2f}",
                "Peak MB per rank": f"{peak / 1e6:,.0f}" if peak else "",
                "MB sent per step": f"{each['bytes_sent_per_step'] / 1e6:.1f}",
                "Inference, images/s": _spread(each["inference"]),
            }
        )
    method = (
        f"{summarise_machine(contest['machine'], contest['device'])}"
        f"{describe_cores(contest['device'], cores)}; "
        f"matrix rate {contest['matrix_flops'] / 1e9:,.0f} GFLOP/s. "
        f"Batch {contest['batch_size']}, {contest['classes']:,} outputs, "
        f"{contenders[0]['precision']}, loader included, on {contest['data']}. "
        f"Median (least–most) of {contest['rounds']} interleaved rounds, each of "
        f"{contest['steps']} steps after {contest['warmup']} to warm up. The hours are "
        "extrapolated, with a validation at the speed of inference and a checkpoint's snapshot in "
        "each epoch. The share of the matrix rate counts direct convolutions' operations, so a "
        "better algorithm can pass 100%."
    )
    if any(each["baseline"] and each["keeps_memory"] for each in contenders):
        method += " The ratios are to the baselines with our allocator setting."
    return f"{markdown_table(rows)}\n\n{markdown(method)}"


def _epoch_seconds(contender: dict[str, Any]) -> float:
    training = IMAGENET_COUNTS["train"] / contender["training"]["median"]
    validation = IMAGENET_COUNTS["val"] / contender["inference"]["median"]
    return float(training + validation + contender.get("saving_seconds", 0))


def _spread(speeds: dict[str, Any]) -> str:
    return f"{speeds['median']:,.1f} ({min(speeds['rounds']):,.1f}–{max(speeds['rounds']):,.1f})"
