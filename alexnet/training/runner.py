"""The step with all that surrounds it: fast layers, a CUDA graph and the user's own code."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from alexnet.custom.loss import OwnLoss
from alexnet.custom.parts import Parts
from alexnet.custom.watch import refuse_draws
from alexnet.kernels.acceleration import accelerate, agreed_kernels, describe_kernels
from alexnet.kernels.graph import GraphedStep
from alexnet.model.precision import DTYPES
from alexnet.model.tracing import BATCH_NORMS, keeps_its_statistics
from alexnet.parallel.context import ParallelContext
from alexnet.runs.meter import WARM_UP_STEPS
from alexnet.seeds import generator, seeded_globals
from alexnet.system.devices import is_asynchronous
from alexnet.training.config import RunConfig
from alexnet.training.loader import TrainLoader
from alexnet.training.metrics import ErrorCounter
from alexnet.training.schedule import ParameterGroup
from alexnet.training.sgd import PaperSGD
from alexnet.training.step import Step, cross_entropy
from alexnet.training.torch_optimizer import TorchOptimizer, adamw

logger = logging.getLogger(__name__)


class StepRunner:
    """Builds this rank's `Step`, and runs it on the loader's buffers."""

    def __init__(
        self,
        config: RunConfig,
        net: nn.Module,
        loader: TrainLoader,
        context: ParallelContext,
        parts: Parts,
        step_type: type[Step],
        freezes_statistics: bool,
    ) -> None:
        """`net` comes whole, and becomes this rank's part in place."""
        self._config, self._net, self._loader, self._parts = config, net, loader, parts
        self._context, self._precision = context, loader.precision
        recipe, size, precision = config.recipe, config.train.batch_size, loader.precision
        self._uses_graph = self._suits_a_graph()
        self.optimizer = self._divide_net_and_optimizer()
        parts.modules.to(precision.device, precision.dtype)
        refuse_draws(net, context)
        self._own_loss = None if parts.loss is None else OwnLoss(parts, context, size)
        loss = self._own_loss or cross_entropy(size, recipe.label_smoothing)
        self.step = step_type(net, loss, self.optimizer, context, precision, size)
        self.graph = GraphedStep(context)
        self.errors = ErrorCounter(precision.device, context.sum_over_batch)

        self._parameters = [
            (name, each, ParameterGroup.of(name, recipe, context.plan.trace))
            for name, each in net.named_parameters()
        ]
        self._batch_norms = [each for each in net.modules() if isinstance(each, BATCH_NORMS)]
        if not freezes_statistics:  # see `Checkpoint`; the recipe has frozen nothing yet
            self._batch_norms = list(filter(keeps_its_statistics, self._batch_norms))
        self._frozen: set[str] = set()  # the parameters whose learning rate is 0
        self._rates: Mapping[str, float] = {}
        self._steps_done = self._steps_of_this_kind = 0

    def train_on(self, buffer: Tensor, rates: Mapping[str, float], steps_done: int = 0) -> Tensor:
        """Take a step, and return this rank's share of the loss."""
        self._steps_done = steps_done
        if rates != self._rates:
            self._set_rates(rates)
        self._steps_of_this_kind += 1
        if self._uses_graph:
            return self.graph(self._unpack_and_step, buffer, self._frozen)
        return self._unpack_and_step(buffer)

    @property
    def is_warming_up(self) -> bool:
        """Whether the latest step was among the first, or the first since a layer was frozen."""
        return self._steps_of_this_kind <= WARM_UP_STEPS

    def _set_rates(self, rates: Mapping[str, float]) -> None:
        # This goes by the rates, on which all ranks agree, and not by this rank's own layers.
        if any(self._rates.get(name) and not rate for name, rate in rates.items()):
            self._steps_of_this_kind = 0
        for name, parameter, group in self._parameters:
            if not group.learning_rate(rates):
                self._frozen.add(name)
                parameter.requires_grad_(False)  # so that the backward pass skips it
        self.optimizer.set_rates(rates)
        self._rates = rates

    def _unpack_and_step(self, buffer: Tensor) -> Tensor:
        config = self._config
        self._net.train()
        for norm in filter(keeps_its_statistics, self._batch_norms):
            norm.eval()
        for layer in () if config.recipe.dropout_masks else self.step.dropout.layers:
            layer.eval()
        with self.seeded("training", self._steps_done):
            batch = self._loader.unpack(buffer, self._steps_done + 1)
            if self._context.plan.trace.draws_at_random:
                draws = generator(config.seed, "the net", self._steps_done, 0)
                torch.manual_seed(draws.integers(2**63))
            logits, loss = self.step(batch)
            if logits is not None:  # a pipeline's earlier stages have none
                self.errors.add(logits, batch.labels[:, 0])
                if self._own_loss:
                    self._own_loss.check(logits, batch.labels, batch.mixup_weight, loss)
        return loss

    def seeded(self, purpose: str, steps_done: int) -> AbstractContextManager[object]:
        """The user's code draws the same random numbers on all ranks, and after a resume."""
        if not self._runs_own_code:
            return nullcontext()
        draws = generator(self._config.seed, purpose, steps_done)
        return seeded_globals(draws, self._precision.device)

    def kernels(self) -> dict[str, str]:
        """What the input, each fused layer and the step ran on."""
        stages = self._context.stages
        own = {"input": "triton"} if self._loader.is_fused and stages.is_first else {}
        own |= describe_kernels(self._net)
        own["step"] = "CUDA graph" if self.graph.is_captured else "eager"
        return agreed_kernels(self._context.ranks.all_gather_object((stages.rank, own)))

    @property
    def _runs_own_code(self) -> bool:
        """Whether the step itself does. `augment` runs before it."""
        functions = self._parts.functions.keys() - {"augment"}
        return bool(functions) or not self._context.plan.trace.is_built_in

    def _suits_a_graph(self) -> bool:
        is_possible = (
            self._config.train.cuda_graph
            and is_asynchronous(self._context.ranks.sending_device)  # gloo sends through the host
            and not self._context.plan.cuts  # a pipeline's schedule runs on the host
            and self._precision.name != "fp64"  # a graph's learning rates are in fp32
        )
        if is_possible and self._runs_own_code:
            logger.info("The steps run eagerly, since a CUDA graph would skip your code.")
        return is_possible and not self._runs_own_code

    def _divide_net_and_optimizer(self) -> PaperSGD | TorchOptimizer:
        """An optimizer chooses its groups on the whole net, so that all strategies agree."""
        net, recipe, train = self._net, self._config.recipe, self._config.train
        context, plan = self._context, self._context.plan
        wholes = {name: each.detach().to("meta") for name, each in net.named_parameters()}
        optimizer: torch.optim.Optimizer | None = None
        if self._parts.optimizer is not None:
            optimizer = self._parts.make_optimizer(net.parameters())
        elif recipe.optimizer == "adamw":
            optimizer = adamw(net, recipe, plan.trace, self._uses_graph)

        context.parallelize(net, self._precision.dtype)
        if plan.trace.is_built_in:
            rows = plan.rows_at_once(context.ranks.rank, train.batch_size)
            accelerate(
                net,
                DTYPES[self._precision.name],
                kernels=train.kernels,
                compile_for=rows if train.compile else None,
                unshuffle_conv1=train.unshuffle_conv1,
                dense_columns=train.dense_columns,
                trace=plan.trace,
            )
        if optimizer:
            return TorchOptimizer(net, recipe, context, self._uses_graph, optimizer, wholes)
        return PaperSGD(net, recipe, context, self._uses_graph)
