"""The benchmark's results as Markdown."""

from typing import Any

from alexnet.data.sources.imagenet import IMAGENET_COUNTS
from alexnet.reports.tables import markdown, pixel_traffic, table
from alexnet.system.machine import count_devices, describe_cores, summarise_machine


def describe_benchmark(results: dict[str, Any]) -> str:
    cases = results["contenders"]
    rows, cores = [], results.get("cores_per_rank")
    references = {
        f"× {(each['baseline'] or 'single').replace('_', ' ')}": each["training"]["median"]
        for each in cases
        if each["baseline"] or (each is cases[0] and each["world_size"] == 1)
    }
    for each in cases:
        speed = each["training"]["median"]
        devices = count_devices(results["machine"], results["device"], each["world_size"], cores)
        peak = each.get("peak_memory_bytes")
        share = speed * each["flops_per_image"] / (devices * results["matrix_flops"])
        rows.append(
            {
                "Net, strategy": each["name"],
                "Ranks": each["world_size"],
                "Training, images/s": _spread(each["training"]),
                **{title: f"{speed / theirs:.2f}" for title, theirs in references.items()},
                "Share of peak FLOP/s": f"{share:.0%}",
                "90 ImageNet epochs, h": f"{90 * _epoch_seconds(each) / 3600:,.2f}",
                "Peak MB per rank": f"{peak / 1e6:,.0f}" if peak else "",
                "MB sent per step": f"{each['bytes_sent_per_step'] / 1e6:.1f}",
                **pixel_traffic(each, cases),
                "Inference, images/s": _spread(each["inference"]),
            }
        )
    method = (
        f"{summarise_machine(results['machine'], results['device'])}"
        f"{describe_cores(results['device'], cores)}; "
        f"a peak of {results['matrix_flops'] / 1e9:,.0f} GFLOP/s on a large matrix product. "
        f"Batch {results['batch_size']}, {results['classes']:,} outputs, "
        f"{cases[0]['precision']}, loader included, on {results['data']}. "
        f"Median (least–most) of {results['rounds']} interleaved rounds, each the median of "
        f"{results['steps']} steps after {results['warmup']} to warm up. The hours are "
        "extrapolated, with a validation at the speed of inference and a checkpoint's snapshot in "
        "each epoch. The share of the peak counts direct convolutions' operations, so a "
        "better algorithm can pass 100%."
    )
    if any(each["baseline"] for each in cases):
        method += (
            " The baselines are channels-last, with the fused optimizer, our allocator setting "
            "and our library for products."
        )
    if results.get("link"):
        method += f" The link between ranks is emulated, at {results['link']:g} Gbit/s."
    return f"{table(rows, 'markdown')}\n\n{markdown(method)}"


def _epoch_seconds(case: dict[str, Any]) -> float:
    training = IMAGENET_COUNTS["train"] / case["training"]["median"]
    validation = IMAGENET_COUNTS["val"] / case["inference"]["median"]
    return float(training + validation + case.get("saving_seconds", 0))


def _spread(speeds: dict[str, Any]) -> str:
    return f"{speeds['median']:,.1f} ({min(speeds['rounds']):,.1f}–{max(speeds['rounds']):,.1f})"
