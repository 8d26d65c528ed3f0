"""One case's timed steps, loader included, in processes of its own."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

from alexnet.data.dataset import open_dataset
from alexnet.jobs.ranks import plan_run, rank_for
from alexnet.launch.environment import RankInfo
from alexnet.memory import copy_to_host, keep_freed_memory
from alexnet.model.initialisation import initial_weights
from alexnet.model.nets import net_from_weights, new_net
from alexnet.model.precision import Precision
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.context import ParallelContext
from alexnet.reports.benchmark.baselines import (
    StockAlexNet,
    stock_inference,
    stock_step,
    torchvision_alexnet,
)
from alexnet.runs.meter import WARM_UP_STEPS, Meter
from alexnet.training.config import RunConfig
from alexnet.training.loader import TrainLoader
from alexnet.training.schedule import Schedule
from alexnet.training.trainer import GPU_STEPS_PER_READING, Trainer


@dataclass(frozen=True)
class Case:
    name: str
    config: RunConfig
    classes: int
    baseline: str | None = None  # a key of `rounds.BASELINES`; None is this project's net

    @property
    def class_ids(self) -> list[str]:
        return [str(label) for label in range(self.classes)]

    def plain_net(self) -> nn.Module:
        if self.baseline in ("stock", "stock_compiled"):
            if self.config.model.layers:  # a CIFAR-10 net is of standard operations as it is
                weights = initial_weights(self.config.model, self.class_ids, 0)
                return net_from_weights(self.config.model, self.class_ids, weights)
            return StockAlexNet(self.config.model, self.class_ids)
        if self.baseline:
            return torchvision_alexnet(self.class_ids)
        return new_net(self.config.model, self.class_ids)


def run_trial(case: Case, warmup: int, steps: int, info: RankInfo) -> dict[str, Any]:
    config, size = case.config, case.config.train.batch_size
    keep_freed_memory()
    dataset = replace(open_dataset(config.data, config.model.image_size), classes=case.class_ids)
    plan = plan_run(config, info, classes=case.classes)
    with rank_for(config, info) as join_group:
        ranks = join_group()
        if ranks.device.type == "cuda":  # or the capture of a graph would be timed
            warmup = max(warmup, WARM_UP_STEPS)
        context, precision = (
            ParallelContext(plan, ranks),
            Precision.choose(config.precision, ranks.device),
        )
        schedule = Schedule.stretched(config.recipe, config.recipe.epochs, 10**6, size)
        trainer = None if case.baseline else Trainer(config, dataset, context)
        if trainer:
            net, loader, meter = trainer.net, trainer.loader, trainer.meter
        else:  # a baseline is fed by this project's loader too, so that only the nets differ
            loader = TrainLoader(
                config, dataset.train, dataset.statistics, schedule, context, precision
            )
            meter = Meter(ranks, size)
            net = case.plain_net().to(ranks.device, precision.dtype)
            compiled = str(case.baseline).endswith("compiled")
            step = stock_step(net, config.recipe, precision, compiled)
            classify = stock_inference(net, precision, compiled)
        meter.start()

        def train(buffer: Tensor) -> Tensor:
            if trainer:
                return trainer.runner.train_on(buffer, schedule.rates(0))
            batch = loader.unpack(buffer)
            return step(batch.images, batch.labels[:, 0])

        @torch.no_grad()
        def infer(buffer: Tensor) -> Tensor:
            images = loader.unpack(buffer).images
            if case.baseline:
                return classify(images)
            with precision.autocast():
                logits: Tensor = net(images)
            return logits

        def take_snapshot() -> object:
            """A save holds training up for this long. The file is written in the background."""
            if trainer:
                return context.unshard(net.state_dict()), trainer.runner.optimizer.save()
            # The momentum is as large as the weights.
            return [copy_to_host(each.detach()) for each in 2 * list(net.parameters())]

        # The loader reads ahead to the end, or the last steps would have the cores to themselves.
        with closing(loader.buffers(range(10**9))) as buffers:
            training = _seconds(lambda: train(next(buffers)), warmup, steps, ranks, meter)
            sent = ranks.link.bytes_sent / steps
            meter.read(steps, warmed_up=False)
            peak = meter.peak_bytes()
            routes = trainer.runner.kernels() if trainer else {}
            if trainer:
                trainer.runner.graph.close()
            net.eval()
            # A compiled net is compiled in its first call, and captured as a graph in its second.
            inference = _seconds(lambda: infer(next(buffers)), max(warmup, 2), steps, ranks, meter)
        saving = _seconds(take_snapshot, 1, 1, ranks, meter)
    return {
        "training": size / training,
        "inference": size / inference,
        "saving_seconds": saving,
        "bytes_sent_per_step": round(sent),
        "pixel_bytes_per_step": loader.pixel_bytes_sent,
        "peak_memory_bytes": peak,
        "precision": precision.name,
        "routes": routes,
    }


def _seconds(
    step: Callable[[], object], warmup: int, steps: int, ranks: Ranks, meter: Meter
) -> float:
    """The median step on the slowest rank. A mean would count a heap that is still growing."""
    for _ in range(warmup):
        step()
    meter.read(warmup, warmed_up=True)  # it waits for the GPU, and forgets autotuning's memory
    ranks.barrier()
    # As in a run, a GPU is waited for only now and then. Without that, batches would pile up on it.
    at_once, times = GPU_STEPS_PER_READING if ranks.device.type == "cuda" else 1, []
    for done in range(0, steps, at_once):
        start, count = time.perf_counter(), min(at_once, steps - done)
        for _ in range(count):
            step()
        ranks.stopwatch.read()
        times.append((time.perf_counter() - start) / count)
    return max(ranks.all_gather_object(median(times)))
