"""What the user's parts compute from fixed weights and inputs.

Functions cannot be compared, but their results can. The results tell one experiment from another,
and show which ways of dividing the work would change the run.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from inspect import signature
from math import prod

import torch
from torch import Tensor, nn

from alexnet.devices import open_device
from alexnet.errors import UserError, require
from alexnet.model.nets import empty_net
from alexnet.model.tracing import (
    BATCH_NORMS,
    TYPES,
    Kind,
    Part,
    left_as_it_was,
    train_without_dropout,
)
from alexnet.parallel.environment import RankInfo, rank_from_environment
from alexnet.records import Fingerprints
from alexnet.seeds import generator, seeded_globals
from alexnet.training.config import RunConfig
from alexnet.training.optimizer import is_like
from alexnet.training.parts import USE_AUGMENT, Parts, Transform, transformed

ROWS = 8
CPU = torch.device("cpu")
ANY_DIVISION = (Part.BATCH, Part.WEIGHTS, Part.DEPTH)
DIVIDED_NET = (Part.WEIGHTS, Part.DEPTH)
# The attributes in which modules, parameters and optimizers keep their hooks.
FORWARD_HOOKS = "_forward_pre_hooks", "_forward_hooks"
BACKWARD_HOOKS = "_backward_pre_hooks", "_backward_hooks", "_post_accumulate_grad_hooks"
STEP_HOOKS = "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"

Piece = Callable[[int, Tensor], Tensor]  # from a parameter's place and values to a rank's share


class Probe:
    """It runs the parts themselves, and then puts their modules back as they were."""

    def __init__(
        self,
        parts: Parts,
        config: RunConfig,
        classes: Sequence[str],
        device: torch.device | None = None,
    ) -> None:
        """The parts may hold tensors of the run's device and type, so they are tried with those."""
        self._parts, self._side, self._classes = parts, config.model.crop_size, len(classes)
        self._dtype = torch.float64 if config.precision == "fp64" else torch.float32
        self._device = device or CPU
        if not device and (parts.model is not None or parts.functions):
            local_rank = (rank_from_environment() or RankInfo()).local_rank
            self._device = open_device(config.device, local_rank, config.deterministic)
        self._net = nn.Module() if parts.model is None else parts.model
        if parts.model is None and parts.optimizer is not None:
            self._net = empty_net(config.model, classes).to_empty(device="cpu")

    def fingerprints(self, of_net: bool) -> Fingerprints:
        """Without `of_net`, the `model` keys are taken to say what the net computes."""
        parts, parameters = self._parts, enumerate(self._net.parameters())
        found = {"frozen layers": [float(i) for i, each in parameters if not each.requires_grad]}
        if of_net:
            with self._fixed_weights():
                logits = self._net(self._images())
                found["net's gradients"] = self._gradient_norms(logits * self._fixed(logits.shape))
                found["net"] = _summary(logits) + _summary(self._net.eval()(self._images()))
            dropout = (each for each in self._net.modules() if type(each) in TYPES[Kind.DROPOUT])
            found["net's dropout"] = [float(vars(each)["p"]) for each in dropout]
        if parts.loss is not None:
            found["loss"], penalty = self._losses(has_graph=True)
            found["penalty in the loss"] = penalty if any(penalty) else []
        if parts.optimizer is not None:
            sizes = torch.stack([each.norm() for each in self._updates()])
            found["optimizer"] = sizes.log().nan_to_num(neginf=0).tolist()
        if parts.augment is not None:
            found["augment"] = self._augmented() if self._augment_repeats() else [0.0]
        if parts.transform is not None:
            with self._fixed_weights():
                settings = self._side, self._device, self._dtype
                found["transform"] = transform_fingerprint(parts.transform, *settings)
        return found

    def obstacles(self) -> dict[Part, str]:
        """What no strategy may divide, each with the reason."""
        obstacles: dict[Part, str] = {}
        for check, divisions, reason in self._checks():
            try:
                holds = check()
            except Exception:  # it fails on a part of the batch or of the weights
                holds = False
            if not holds:
                obstacles = dict.fromkeys(divisions, reason) | obstacles
        return obstacles

    def _checks(self) -> Iterator[tuple[Callable[[], bool], Sequence[Part], str]]:
        parts = self._parts
        if parts.model is not None:
            yield (
                lambda: not has_hooks(self._net, BACKWARD_HOOKS),
                ANY_DIVISION,
                "a hook on a gradient would see only a part of it",
            )
            yield (
                lambda: not has_hooks(self._net, FORWARD_HOOKS),
                DIVIDED_NET,
                "a forward hook would see only a part of the net",
            )
            yield (
                self._net_treats_images_alone,
                [Part.BATCH],
                "the net mixes the images of a batch, and not by nn.BatchNorm with running "
                "statistics",
            )
        if parts.loss is not None:
            yield (
                lambda: self._losses(images=1) == self._losses(),
                ANY_DIVISION,
                "the loss reads more than the logits, the labels and the net's parameters",
            )
            yield (
                self._loss_leaves_the_net_alone,
                DIVIDED_NET,
                "the loss reads the net's parameters",
            )
            yield (
                self._loss_is_a_plain_mean,
                [Part.MICRO_BATCHES],
                "the loss is not a plain mean over the rows. Set parallel.micro_batches=1",
            )
        if parts.optimizer is not None:
            yield self._optimizer_has_no_hooks, ANY_DIVISION, "the optimizer has a hook"
            yield (
                lambda: self._updates_agree(lambda _, whole: _corner(whole)),
                [Part.WEIGHTS],
                "the optimizer's update of a weight depends on other weights",
            )
            yield (
                lambda: self._updates_agree(lambda i, whole: whole if i % 3 else whole[None][:0]),
                [Part.DEPTH],
                "the optimizer's update of a layer depends on other layers",
            )
        if parts.augment is not None:
            yield (
                self._augment_repeats,
                ANY_DIVISION,
                "augment must draw from the global generators of torch, numpy or random",
            )
        if parts.transform is not None:
            yield self._transform_treats_images_alone, [Part.BATCH], "transform mixes the images"

    # The net and the transform.

    def _net_treats_images_alone(self) -> bool:
        def run(rows: slice) -> tuple[Tensor, list[Tensor]]:
            with self._fixed_weights(), torch.no_grad():
                for each in self._net.modules():
                    if type(each) in BATCH_NORMS:  # the ranks compute these together
                        each.eval()
                return self._net(self._images()[rows]), list(self._net.buffers())

        logits, buffers = run(slice(None))
        own_logits, own_buffers = run(slice(ROWS // 2, None))
        return all(map(_close, [own_logits, *own_buffers], [logits[ROWS // 2 :], *buffers]))

    def _transform_treats_images_alone(self) -> bool:
        with self._fixed_weights():
            whole, half = (
                transformed(self._parts.transform, self._images()[first:], 1)
                for first in (0, ROWS // 2)
            )
        return _close(half, whole[ROWS // 2 :])

    # The loss.

    def _losses(
        self, weights: int = 0, images: int = 0, has_graph: bool = False
    ) -> tuple[list[float], list[float]]:
        """Its values for fixed logits, and the gradients that it gives the net past the logits."""
        with self._fixed_weights(weights):
            logits = self._fixed((ROWS, self._classes)).requires_grad_()
            if self._parts.model is not None:  # the loss may read what this pass leaves behind
                own = self._net(self._images(images))
                logits = self._fixed(own.shape) + 0 * own if has_graph else logits
            labels = torch.arange(ROWS**2, device=self._device) * self._classes // ROWS**2
            batches = labels.view(ROWS, ROWS).T.contiguous()
            losses = torch.stack([self._parts.loss_of(logits.clone(), each) for each in batches])
            return losses.tolist(), self._gradient_norms(losses)

    def _loss_leaves_the_net_alone(self) -> bool:
        losses, penalty = self._losses()
        return not any(penalty) and losses == self._losses(weights=1)[0]

    def _loss_is_a_plain_mean(self) -> bool:
        rows = ROWS * min(max(self._classes, ROWS), 256)
        with self._fixed_weights():
            logits, loss = self._fixed((rows, self._classes)), self._parts.loss_of
            labels = torch.arange(rows, device=self._device) * self._classes // rows
            pieces = torch.stack(list(map(loss, logits.clone().chunk(ROWS), labels.chunk(ROWS))))
            return _close(pieces.mean(), loss(logits, labels), 1e-5)

    # The optimizer.

    def _updates(self, piece: Piece = lambda _, whole: whole) -> list[Tensor]:
        """How far three steps move each parameter, of which the optimizer holds only `piece`."""
        with self._fixed_weights():
            parameters = list(self._net.parameters())
            optimizer = self._parts.make_optimizer(parameters)
            require(
                all(p.default is not p.empty or p.kind is not p.POSITIONAL_OR_KEYWORD
                    for p in signature(optimizer.step).parameters.values()),
                f"The optimizer's step needs a closure, as {type(optimizer).__name__} does, and "
                "fit has none to give. Use another optimizer.",
            )  # fmt: skip
            kept = {key: getattr(optimizer, key) for key in (*STEP_HOOKS, "state", "param_groups")}
            # The function may return the same optimizer again, and its hooks may reach anything.
            vars(optimizer).update(deepcopy(kept, {id(each): each for each in parameters}))
            vars(optimizer).update({key: {} for key in STEP_HOOKS})
            starts, gradients = [], []
            for place, each in enumerate(parameters):
                state = optimizer.state.get(each, {})
                state |= {k: piece(place, v).clone() for k, v in state.items() if is_like(v, each)}
                ramp = torch.linspace(0, 2, each.numel()).view(each.shape).to(each)
                gradients.append(piece(place, each.detach() * ramp))
                starts.append(piece(place, each.detach()))
                each.data = starts[-1].clone()
            for size in (0.01, -100, 1):  # weight decay shows beside the first, and clipping next
                for each, gradient in zip(parameters, gradients, strict=True):
                    if each.requires_grad and each.numel():
                        each.grad = torch.empty_like(each).copy_(size * gradient)
                optimizer.step()
                if size == 0.01:
                    first = [a.detach() - b for a, b in zip(parameters, starts, strict=True)]
            vars(optimizer).update(kept)
            return first + [a.detach() - b for a, b in zip(parameters, starts, strict=True)]

    def _updates_agree(self, piece: Piece) -> bool:
        wholes = self._updates()
        expected = [piece(i % (len(wholes) // 2), each) for i, each in enumerate(wholes)]
        return all(_close(a, b, 1e-3) for a, b in zip(self._updates(piece), expected, strict=True))

    def _optimizer_has_no_hooks(self) -> bool:
        optimizer = self._parts.make_optimizer(self._net.parameters())
        return not any(getattr(optimizer, key) for key in STEP_HOOKS)

    # The augmentation.

    def _augmented(self) -> list[float]:
        draws, shape = generator(0, "probe"), (4 * ROWS, 3, self._side, self._side)
        images = torch.from_numpy(draws.integers(0, 256, shape, "uint8"))
        with seeded_globals(draws, CPU):
            return _summary(torch.stack([self._parts.augmented(each) for each in images]))

    def _augment_repeats(self) -> bool:
        return self._augmented() == self._augmented()

    # The fixed values.

    @contextmanager
    def _fixed_weights(self, seed: int = 0) -> Iterator[None]:
        modules, draws = self._parts.modules.append(self._net), generator(seed, "probe's weights")
        with left_as_it_was(modules), seeded_globals(generator(0, "probe"), self._device):
            modules.to(self._device, self._dtype)
            train_without_dropout(self._net)
            for each in self._net.state_dict().values():
                if not (each.is_floating_point() or each.dim()):  # a count of batches
                    each.zero_()
                elif each.is_floating_point():
                    values = torch.from_numpy(draws.random(each.shape, "float32"))
                    inputs = prod(each.shape[1:])  # a variance, for one, must stay positive
                    each.copy_(
                        (values - 0.5) * (12 / inputs) ** 0.5 if inputs > 1 else values + 0.5
                    )
            yield

    def _fixed(self, shape: Sequence[int], seed: int = 0) -> Tensor:
        return _normal(shape, seed).to(self._device, self._dtype)

    def _images(self, seed: int = 0) -> Tensor:
        return _images(self._side, seed).to(self._device, self._dtype)

    def _gradient_norms(self, outputs: Tensor) -> list[float]:
        if outputs.requires_grad:
            outputs.sum().backward()
        return [0.0 if p.grad is None else p.grad.norm().item() for p in self._net.parameters()]


def transform_fingerprint(
    transform: Transform, crop_size: int, device: torch.device, dtype: torch.dtype
) -> list[float]:
    """What it makes of fixed images, early and late in a run. A random transform is refused."""
    images = _images(crop_size).to(device, dtype)

    def at(step: int) -> list[float]:
        with seeded_globals(generator(0, "probe"), device) as drawn_from:
            once, again = (transformed(transform, images.clone(), step) for _ in range(2))
        require(not drawn_from and _close(once, again), f"transform is random.\n{USE_AUGMENT}")
        return _summary(once)

    try:
        values = at(1)
    except TypeError as error:
        raise UserError(f"transform fails on (images, step): {error}\n{USE_AUGMENT}") from error
    for step in (10, 100, 1000, 10**4, 10**5):
        with suppress(ArithmeticError, LookupError, RuntimeError, ValueError):  # past its last step
            values += at(step)
    return values


def weights_fingerprint(weights: Mapping[str, Tensor]) -> list[float]:
    """The bytes of a checksum, so that the least difference counts."""
    checksum = 0
    for _, each in sorted(weights.items()):
        checksum = zlib.crc32(each.cpu().flatten().view(torch.uint8).numpy().data, checksum)
    return list(map(float, checksum.to_bytes(4)))


def has_hooks(net: nn.Module, tables: Sequence[str] = FORWARD_HOOKS + BACKWARD_HOOKS) -> bool:
    """PyTorch's hooks for all modules count too."""
    owners = *net.modules(), *net.parameters()
    return any(getattr(each, table, None) for each in owners for table in tables) or any(
        getattr(nn.modules.module, f"_global{table}", None) for table in tables
    )


def _normal(shape: Sequence[int], seed: int = 0) -> Tensor:
    return torch.from_numpy(generator(seed, "probe").standard_normal(tuple(shape), "float32"))


def _images(side: int, seed: int = 0) -> Tensor:
    """Each has a contrast and a colour of its own, so that it stands out from its batch."""
    noise = _normal((ROWS, 3, side, side), seed) * torch.linspace(10, 60, ROWS).view(-1, 1, 1, 1)
    return noise + 30 * _normal((ROWS, 3, 1, 1), seed + 2)


def _summary(tensor: Tensor) -> list[float]:
    """A few numbers that depend on all of the tensor's."""
    weighted = tensor.detach().cpu().double().flatten() * _normal([tensor.numel()], seed=9)
    return [each.sum().nan_to_num().item() for each in weighted.tensor_split(ROWS)]


def _corner(tensor: Tensor) -> Tensor:
    """The first half of a parameter's outputs and of its inputs."""
    return tensor[tuple(slice((size + 1) // 2) for size in tensor.shape[:2])]


def _close(found: Tensor, expected: Tensor, tolerance: float = 1e-4) -> bool:
    found, expected = found.double(), expected.double()
    return bool((found - expected).norm() <= tolerance * expected.norm())
