"""Section 5's training step. Every rank of every strategy runs these same lines."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.custom import watch
from alexnet.custom.cloning import Cloner
from alexnet.custom.parts import Parts
from alexnet.kernels.acceleration import accelerate, agreed_kernels, describe_kernels
from alexnet.kernels.graph import GraphedStep
from alexnet.model.tracing import BATCH_NORMS, keeps_its_statistics
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.dropout import SeededDropout
from alexnet.seeds import generator, seeded_globals
from alexnet.system.devices import DTYPES, Precision, is_asynchronous
from alexnet.training.config import RunConfig
from alexnet.training.loader import Batch, TrainLoader
from alexnet.training.metrics import ErrorCounter
from alexnet.training.torch_optimizer import (
    LossScaler,
    PaperSGD,
    ScheduledOptimizer,
    TorchOptimizer,
    adamw,
)

logger = logging.getLogger(__name__)


class Learner:
    """This rank's part of a net, with its loss and its optimizer."""

    def __init__(
        self,
        config: RunConfig,
        net: nn.Module,
        loader: TrainLoader,
        context: ParallelContext,
        precision: Precision,
        parts: Parts,
    ) -> None:
        """`net` comes whole, and becomes this rank's part in place."""
        self.config, self.net, self.loader, self.parts = config, net, loader, parts
        self.context, self.ranks, self.precision = context, context.ranks, precision
        self.steps_done = 0
        self.errors = ErrorCounter(context)
        plan, size, dtype = context.plan, config.train.batch_size, DTYPES[precision.name]

        self.uses_graph = self._suits_a_graph()
        self.optimizer = self._divide_net_and_optimizer()
        if dtype == torch.float16:
            self.optimizer.scaler = LossScaler(self.ranks)
        parts.modules.to(precision.device, precision.dtype)
        self.graph = GraphedStep(self._unpack_and_step, context)
        self._dropout = SeededDropout(net, context.dropout_masks(size))
        self._batch_norms = [each for each in net.modules() if isinstance(each, BATCH_NORMS)]
        self._pipeline = self._copy_of_loss = None
        if plan.micro_batches > 1 and parts.loss is not None:
            self._copy_of_loss = Cloner(parts.loss)()
        if plan.cuts:
            from alexnet.parallel.pipeline import Pipeline  # which takes seconds to import

            self._pipeline = Pipeline(context, size, dtype, self.forward, self.optimizer.scaled)

    def step(self, batch: Batch) -> Tensor:
        """Return this rank's share of the batch's loss."""
        stopwatch = self.ranks.stopwatch
        loss_of = partial(self.loss, mixup_weight=batch.mixup_weight)
        self.net.zero_grad()

        stopwatch.switch("forward")
        if self._pipeline:  # its schedule runs these same passes for each micro-batch
            logits, loss = self._pipeline.forward_and_backward(
                batch.images, batch.keep, batch.labels, loss_of
            )
            if self._copy_of_loss is not None and logits is not None:
                self._check_micro_batches(logits, batch, loss)
        else:
            logits = self.forward(batch.images, batch.keep)
            loss = loss_of(logits, batch.labels)
            stopwatch.switch("backward")
            if loss.requires_grad:  # it does not if every layer is frozen
                self.optimizer.scaled(loss).backward()
        self.context.finish_gradients()

        stopwatch.switch("update")
        self.optimizer.step()
        if logits is not None:  # a pipeline's earlier stages have none
            self.errors.add(logits, batch.labels[:, 0])
        return loss.detach()

    def forward(self, images: Tensor, keep: Sequence[Tensor]) -> Tensor:
        self._dropout.give(keep)
        with self.precision.autocast(), watch.refusing_draws(self.context):
            logits: Tensor = self.net(self.context.in_the_nets_format(images))
        return logits.to(self.precision.dtype)

    def loss(self, logits: Tensor, labels: Tensor, mixup_weight: Tensor | None) -> Tensor:
        """A share of the batch's loss. The shares of all ranks and micro-batches add up to it."""
        own = self._share_of_loss(logits, labels[:, 0])
        if mixup_weight is None:
            return own
        return mixup_weight * own + (1 - mixup_weight) * self._share_of_loss(logits, labels[:, 1])

    def _share_of_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        plan, size = self.context.plan, self.config.train.batch_size
        if self.parts.loss is None:  # section 3.5's objective, the mean cross-entropy
            smoothing = self.config.recipe.label_smoothing
            return (
                F.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing) / size
            )
        if plan.micro_batches > 1:  # the plan has made sure that the loss is a plain mean
            return self.parts.loss_of(logits, labels.contiguous()) * len(labels) / size
        whole = (self.context.whole_batch(each.contiguous(), size) for each in (logits, labels))
        return self.parts.loss_of(*whole) / plan.mesh.count(plan.layers[-1].batch_axes)

    @torch.no_grad()
    def _check_micro_batches(self, logits: Tensor, batch: Batch, share: Tensor) -> None:
        """A copy of the user's loss is called on the whole batch, as one process would call it."""
        assert self._copy_of_loss is not None
        size, weight = self.config.train.batch_size, batch.mixup_weight
        self.ranks.stopwatch.switch(None)  # this is no part of the step's time or traffic
        logits, labels = (self.context.whole_batch(each, size) for each in (logits, batch.labels))
        shares = self.context.whole_batch(share.expand(len(batch.labels)).contiguous(), size)
        whole = self._copy_of_loss(logits, labels[:, 0].contiguous())
        if weight is not None:
            whole = torch.lerp(self._copy_of_loss(logits, labels[:, 1].contiguous()), whole, weight)
        watch.require_a_plain_mean(shares.sum() / len(batch.labels), whole.to(shares))
        self.ranks.stopwatch.switch("backward")

    def train_on(self, buffer: Tensor, rates: Mapping[str, float]) -> Tensor:
        """Take a step on one of the loader's buffers, through a CUDA graph where there is one."""
        self.optimizer.set_rates(rates)
        if self.uses_graph:
            return self.graph(buffer, self.optimizer.frozen)
        return self._unpack_and_step(buffer)

    def _unpack_and_step(self, buffer: Tensor) -> Tensor:
        self.net.train()
        for norm in filter(keeps_its_statistics, self._batch_norms):  # also if the recipe froze it
            norm.eval()
        for layer in () if self.config.recipe.dropout_masks else self._dropout.layers:
            layer.eval()
        with self.seeded("training"), self._dropout.applied():
            batch = self.loader.unpack(buffer, self.steps_done + 1)
            if self.context.plan.trace.draws_at_random:
                draws = generator(self.config.seed, "the net", self.steps_done, 0)
                torch.manual_seed(draws.integers(2**63))
            return self.step(batch)

    def seeded(self, purpose: str) -> AbstractContextManager[object]:
        """The user's code draws the same random numbers on all ranks, and after a resume."""
        if not self._runs_own_code:
            return nullcontext()
        draws = generator(self.config.seed, purpose, self.steps_done)
        return seeded_globals(draws, self.ranks.device)

    def kernels(self) -> dict[str, str]:
        """What the input, each fused layer and the step ran on."""
        stages = self.context.stages
        own = {"input": "triton"} if self.loader.is_fused and stages.is_first else {}
        own |= describe_kernels(self.net)
        own["step"] = "CUDA graph" if self.graph.is_captured else "eager"
        return agreed_kernels(self.ranks.all_gather_object((stages.rank, own)))

    @property
    def _runs_own_code(self) -> bool:
        """In the step itself. `augment` runs before it."""
        functions = self.parts.functions.keys() - {"augment"}
        return bool(functions) or not self.context.plan.trace.is_built_in

    def _suits_a_graph(self) -> bool:
        is_possible = (
            self.config.train.cuda_graph
            and is_asynchronous(self.ranks.sending_device)  # gloo sends through the host
            and not self.context.plan.cuts  # a pipeline's schedule runs on the host
            and self.precision.name != "fp64"  # a graph's learning rates are in fp32
        )
        if is_possible and self._runs_own_code:
            logger.info("The steps run eagerly, since a CUDA graph would skip your code.")
        return is_possible and not self._runs_own_code

    def _divide_net_and_optimizer(self) -> ScheduledOptimizer:
        """An optimizer chooses its groups on the whole net, so that all strategies agree."""
        net, recipe, train = self.net, self.config.recipe, self.config.train
        plan = self.context.plan
        wholes = {name: each.detach().to("meta") for name, each in net.named_parameters()}
        optimizer: torch.optim.Optimizer | None = None
        if self.parts.optimizer is not None:
            optimizer = self.parts.make_optimizer(net.parameters())
        elif recipe.optimizer == "adamw":
            optimizer = adamw(net, recipe, plan.trace, self.uses_graph)

        self.context.parallelize(net, self.precision.dtype)
        if plan.trace.is_built_in:
            rows = plan.rows_at_once(self.ranks.rank, train.batch_size)
            accelerate(
                net,
                DTYPES[self.precision.name],
                kernels=train.kernels,
                compile_for=rows if train.compile else None,
                unshuffle_conv1=train.unshuffle_conv1,
                dense_columns=train.dense_columns,
                trace=plan.trace,
            )
        if optimizer:
            return TorchOptimizer(net, recipe, self.context, self.uses_graph, optimizer, wholes)
        return PaperSGD(net, recipe, self.context, self.uses_graph)
