"""One contender's timed steps, loader included, in processes of its own."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.data.dataset import open_dataset
from alexnet.devices import Precision, open_device
from alexnet.memory import keep_freed_memory
from alexnet.model.initialisation import initial_weights
from alexnet.model.network import AlexNet
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.seat import Seat
from alexnet.speed.baselines import StockAlexNet, torchvision_alexnet
from alexnet.training.config import RunConfig
from alexnet.training.feed import Batch, feed
from alexnet.training.learner import Learner
from alexnet.training.schedule import Schedule


@dataclass(frozen=True)
class Contender:
    name: str
    config: RunConfig
    classes: int
    baseline: str | None = None  # stock or torchvision; None is this project's net
    keeps_memory: bool = True

    @property
    def class_ids(self) -> list[str]:
        return [str(label) for label in range(self.classes)]

    def plain_net(self) -> nn.Module:
        if self.baseline == "stock":
            return StockAlexNet(self.config.model, self.class_ids)
        if self.baseline == "torchvision":
            return torchvision_alexnet(self.class_ids)
        return AlexNet(self.config.model, self.class_ids)


def run_trial(contender: Contender, warmup: int, steps: int, seat: Seat) -> dict[str, Any]:
    config, size = contender.config, contender.config.train.batch_size
    if contender.keeps_memory:
        keep_freed_memory()
    dataset = open_dataset(config.data, config.model.image_size)
    device = open_device(config.device, seat.local_rank, config.deterministic)
    with config.parallel.join(seat, device) as strategy:
        ranks = strategy.ranks
        precision = Precision.choose(config.precision, device)
        schedule = Schedule.plan(config.recipe, config.recipe.epochs, 10**6, size)
        if contender.baseline:
            if device.type == "cuda":
                torch.backends.cudnn.allow_tf32 = True  # PyTorch's default
            net = contender.plain_net().to(device, precision.dtype)
            train = _stock_step(net, config, precision)
        else:
            weights = initial_weights(config.model, contender.class_ids, config.seed)
            learner = Learner(config, contender.class_ids, weights, strategy, precision)
            net, train = learner.net, lambda batch: learner.step(batch, schedule.rates(0))

        @torch.no_grad()
        def infer(batch: Batch) -> Tensor:
            with precision.autocast():
                logits: Tensor = net(
                    batch.images.contiguous() if contender.baseline else batch.images
                )
            return logits

        # Every contender is fed by this project's loader, so that only the nets differ.
        all_steps = range(2 * (warmup + steps))
        batches = feed(
            config, dataset.train, dataset.statistics, schedule, strategy, precision, all_steps
        )
        with closing(batches):
            training = _seconds(lambda: train(next(batches)), warmup, steps, ranks)
            sent = ranks.bytes_sent / steps
            net.eval()
            inference = _seconds(lambda: infer(next(batches)), 1, steps, ranks)
    return {
        "training": size / training,
        "inference": size / inference,
        "bytes_sent_per_step": round(sent),
        "precision": precision.name,
    }


def _stock_step(
    net: nn.Module, config: RunConfig, precision: Precision
) -> Callable[[Batch], Tensor]:
    recipe = config.recipe
    optimiser = torch.optim.SGD(
        net.parameters(), recipe.lr / 10, recipe.momentum, weight_decay=recipe.weight_decay
    )

    def step(batch: Batch) -> Tensor:
        optimiser.zero_grad()
        with precision.autocast():
            loss = F.cross_entropy(net(batch.images.contiguous()), batch.labels)
        loss.backward()
        optimiser.step()
        return loss

    return step


def _seconds(step: Callable[[], object], warmup: int, steps: int, ranks: Ranks) -> float:
    """Per step, on the slowest rank."""
    for _ in range(warmup):
        step()
    ranks.stopwatch.read()  # waits for the GPU
    ranks.everyones(None)
    ranks.bytes_sent = 0
    start = time.perf_counter()
    for _ in range(steps):
        step()
    ranks.stopwatch.read()
    return max(ranks.everyones(time.perf_counter() - start)) / steps
