"""One contender's timed steps, loader included, in processes of its own."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from alexnet.data.dataset import open_dataset
from alexnet.devices import Precision, copy_to_host
from alexnet.memory import keep_freed_memory
from alexnet.model.initialisation import initial_weights
from alexnet.model.network import AlexNet
from alexnet.parallel._choice import place
from alexnet.parallel.environment import RankInfo
from alexnet.parallel.ranks import Ranks
from alexnet.speed.baselines import StockAlexNet, stock_inference, stock_step, torchvision_alexnet
from alexnet.training._stepper import Stepper
from alexnet.training.config import RunConfig
from alexnet.training.feed import Feed
from alexnet.training.learner import Learner
from alexnet.training.loop import GPU_STEPS_PER_READING
from alexnet.training.meter import Meter
from alexnet.training.run import _grid, _start_rank
from alexnet.training.schedule import Schedule


@dataclass(frozen=True)
class Contender:
    name: str
    config: RunConfig
    classes: int
    baseline: str | None = None  # a key of `contest.BASELINES`; None is this project's net
    keeps_memory: bool = True

    @property
    def class_ids(self) -> list[str]:
        return [str(label) for label in range(self.classes)]

    def plain_net(self) -> nn.Module:
        if self.baseline in ("stock", "stock_compiled"):
            return StockAlexNet(self.config.model, self.class_ids)
        if self.baseline:
            return torchvision_alexnet(self.class_ids)
        return AlexNet(self.config.model, self.class_ids)


def run_trial(contender: Contender, warmup: int, steps: int, seat: RankInfo) -> dict[str, Any]:
    config, size = contender.config, contender.config.train.batch_size
    if contender.keeps_memory:
        keep_freed_memory()
    dataset = open_dataset(config.data, config.model.image_size)
    grid = _grid(config, seat, classes=contender.classes)
    with _start_rank(config, seat) as meet:
        ranks = meet()
        device, strategy = ranks.device, place(grid, ranks)
        precision = Precision.choose(config.precision, device)
        schedule = Schedule.plan(config.recipe, config.recipe.epochs, 10**6, size)
        # Every contender is fed by this project's loader, so that only the nets differ.
        feed = Feed(config, dataset.train, dataset.statistics, schedule, strategy, precision)
        meter, stepper = Meter(ranks, size), None
        if contender.baseline:
            net = contender.plain_net().to(device, precision.dtype)
            compiled = contender.baseline.endswith("compiled")
            step = stock_step(net, config.recipe, precision, compiled)
            classify = stock_inference(net, precision, compiled)
        else:
            weights = initial_weights(config.model, contender.class_ids, config.seed)
            learner = Learner(config, contender.class_ids, weights, strategy, precision)
            net, stepper = learner.net, Stepper(learner, feed)
            del weights
        meter.forget_other_work()

        def train(parcel: Tensor) -> Tensor:
            if stepper:
                return stepper(parcel, schedule.rates(0))
            batch = feed.unpack(parcel)
            return step(batch.images, batch.labels)

        @torch.no_grad()
        def infer(parcel: Tensor) -> Tensor:
            images = feed.unpack(parcel).images
            if contender.baseline:
                return classify(images)
            with precision.autocast():
                logits: Tensor = net(images)
            return logits

        def take_snapshot() -> object:
            """A save holds training up for this long. The file is written in the background."""
            if contender.baseline:  # the momentum is as large as the weights
                return [copy_to_host(each.detach()) for each in 2 * list(net.parameters())]
            return strategy.unshard(net.state_dict()), strategy.unshard(learner.optimiser.momentum)

        # The loader reads ahead to the end, or the last steps would have the cores to themselves.
        with closing(feed.parcels(range(10**9))) as parcels:
            training = _seconds(lambda: train(next(parcels)), warmup, steps, ranks, meter)
            sent = ranks.bytes_sent / steps
            meter.read(steps)
            peak = meter.peak_bytes()
            routes = stepper.routes() if stepper else {}
            if stepper:
                stepper.close()
            net.eval()
            # A compiled net is compiled in its first call, and captured as a graph in its second.
            inference = _seconds(lambda: infer(next(parcels)), max(warmup, 2), steps, ranks, meter)
        saving = _seconds(take_snapshot, 1, 1, ranks, meter)
    return {
        "training": size / training,
        "inference": size / inference,
        "saving_seconds": saving,
        "bytes_sent_per_step": round(sent),
        "peak_memory_bytes": peak,
        "precision": precision.name,
        "routes": routes,
    }


def _seconds(
    step: Callable[[], object], warmup: int, steps: int, ranks: Ranks, meter: Meter
) -> float:
    """Per step, on the slowest rank."""
    for _ in range(warmup):
        step()
    meter.read(warmup)  # waits for the GPU, and forgets the memory that autotuning tried
    ranks.barrier()
    start = time.perf_counter()
    for done in range(1, steps + 1):
        step()
        if done % GPU_STEPS_PER_READING == 0:  # as in a run, or batches would pile up on the card
            ranks.stopwatch.read()
    ranks.stopwatch.read()
    return max(ranks.all_gather_object(time.perf_counter() - start)) / steps
