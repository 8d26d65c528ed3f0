"""Where one training step's time goes: each kernel on a GPU, or each operation on a CPU.

    python scripts/profile_step.py [KEY=VALUE ...]

It takes the keys of `alexnet.train`, and gives the net 1,000 outputs. The kernels stand in the
order in which they start; those on different streams overlap.
"""

import sys
from contextlib import closing

import torch
from tabulate import tabulate

from alexnet import cli
from alexnet.data.dataset import open_dataset
from alexnet.devices import Precision, open_device
from alexnet.model.initialisation import initial_weights
from alexnet.parallel._placement import Placement
from alexnet.reporting.machine import describe_machine, summarise_machine
from alexnet.training._stepper import Stepper
from alexnet.training.config import RunConfig
from alexnet.training.feed import Feed
from alexnet.training.learner import Learner
from alexnet.training.schedule import Schedule

WARM_UP_STEPS = 5
CLASSES = [str(label) for label in range(1000)]


def main() -> None:
    config = cli.structured(RunConfig, cli.compose("train", sys.argv[1:]))
    dataset = open_dataset(config.data, config.model.image_size)
    device = open_device(config.device)
    strategy, precision = Placement.alone(device), Precision.choose(config.precision, device)
    schedule = Schedule.plan(config.recipe, config.recipe.epochs, 10**6, config.train.batch_size)
    weights = initial_weights(config.model, CLASSES, config.seed)
    feed = Feed(config, dataset.train, dataset.statistics, schedule, strategy, precision)
    stepper = Stepper(Learner(config, CLASSES, weights, strategy, precision), feed)
    with closing(feed.parcels(range(1))) as parcels:
        (parcel,) = parcels

    once = torch.profiler.schedule(wait=WARM_UP_STEPS, warmup=1, active=1, repeat=1)
    with torch.profiler.profile(schedule=once) as profile:
        for _ in range(WARM_UP_STEPS + 2):
            stepper(parcel, schedule.rates(0))
            strategy.ranks.stopwatch.read()  # waits for the GPU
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
    print(f"\n{(last - first) / 1000:.2f} ms in {precision.name} on {machine}; {stepper.routes()}")


if __name__ == "__main__":
    main()
