"""Where one training step's time goes: each kernel on a GPU, or each operation on a CPU.

    python scripts/profile_step.py [KEY=VALUE ...]

It takes the keys of `alexnet.train`, and gives the net 1,000 outputs. The kernels stand in the
order in which they start; those on different streams overlap.
"""

import sys
from contextlib import closing
from dataclasses import replace

import torch
from tabulate import tabulate

from alexnet import configure
from alexnet.data.dataset import open_dataset
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.context import ParallelContext
from alexnet.system.devices import open_device
from alexnet.system.machine import describe_machine, summarise_machine
from alexnet.training.trainer import Trainer

WARM_UP_STEPS = 5
CLASSES = [str(label) for label in range(1000)]


def main() -> None:
    config = configure(*sys.argv[1:])
    dataset = replace(open_dataset(config.data, config.model.image_size), classes=CLASSES)
    device = open_device(config.device)
    context = ParallelContext.alone(trace_alexnet(config.model, len(CLASSES)), device)
    trainer = Trainer(config, dataset, context)
    with closing(trainer.loader.buffers(range(1))) as buffers:
        (buffer,) = buffers

    once = torch.profiler.schedule(wait=WARM_UP_STEPS, warmup=1, active=1, repeat=1)
    with torch.profiler.profile(schedule=once) as profile:
        for _ in range(WARM_UP_STEPS + 2):
            trainer.runner.train_on(buffer, trainer.schedule.rates(0))
            trainer.ranks.stopwatch.read()  # waits for the GPU
            profile.step()

    events = [
        event
        for event in profile.events()
        if event.device_type.name == device.type.upper() and not event.is_user_annotation
        if not event.cpu_parent or event.cpu_parent.is_user_annotation
    ]
    events.sort(key=lambda event: event.time_range.start)
    first, last = events[0].time_range.start, max(event.time_range.end for event in events)
    rows = [
        (round(each.time_range.start - first), round(each.time_range.elapsed_us()), each.name[:110])
        for each in events
    ]
    print(tabulate(rows, ["Start, µs", "µs", "What"], "github"))
    machine = summarise_machine(describe_machine(), device.type)
    setting = f"{trainer.precision.name} on {machine}; {trainer.runner.kernels()}"
    print(f"\n{(last - first) / 1000:.2f} ms in {setting}")


if __name__ == "__main__":
    main()
