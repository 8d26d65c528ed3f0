"""Trials of the user's parts, on fixed weights and inputs.

They tell one experiment from another, and show which ways of dividing the work would change a run.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import deepcopy
from inspect import signature
from math import log, prod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.custom.cloning import Cloner
from alexnet.custom.fingerprints import (
    PAST_THE_LAST_STEP,
    ROWS,
    STEPS,
    differing_parts,
    fixed_images,
    fixed_values,
    is_close,
    summarise,
    transform_fingerprints,
)
from alexnet.custom.parts import NO_PARTS, Parts, is_like, transformed
from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.model.nets import empty_net
from alexnet.model.tracing import (
    BATCH_NORMS,
    TYPES,
    Aspect,
    Kind,
    keeps_its_statistics,
    train_without_dropout,
)
from alexnet.runs.records import Fingerprints
from alexnet.seeds import generator, seed_globals, seeded_globals, watching_draws

CPU = torch.device("cpu")
ANY_DIVISION = (Aspect.BATCH, Aspect.WEIGHTS, Aspect.DEPTH)
DIVIDED_NET = (Aspect.WEIGHTS, Aspect.DEPTH)
# The attributes in which modules, parameters and optimizers keep their hooks.
FORWARD_HOOKS = "_forward_pre_hooks", "_forward_hooks"
BACKWARD_HOOKS = "_backward_pre_hooks", "_backward_hooks", "_post_accumulate_grad_hooks"
STEP_HOOKS = "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"

Piece = Callable[[int, Tensor], Tensor]  # from a parameter's place and values to a rank's share


class Probe:
    """It only looks at the parts themselves. Each trial runs on a new copy of them."""

    def __init__(
        self,
        parts: Parts,
        model_keys: ModelConfig,
        classes: Sequence[str],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        """The parts may hold tensors of the run's device and type, so they are tried with those."""
        self._originals, self._clone = parts, Cloner(parts)
        self._model_keys, self._side, self._classes = model_keys, model_keys.crop_size, classes
        self._device, self._dtype = device, dtype
        self._parts, self._net = NO_PARTS, nn.Module()  # the copies of the trial under way
        self._fixes_weights = True

    def fingerprints(self, of_net: bool) -> Fingerprints:
        """Without `of_net`, the `model` keys are taken to say what the net computes."""
        parts = self._originals
        parameters = enumerate(() if parts.model is None else parts.model.parameters())
        found = {"frozen layers": [float(i) for i, each in parameters if not each.requires_grad]}
        if of_net:
            with self._if_possible(), self._trial():
                logits = self._net(self._images())
                found["net's gradients"] = self._gradient_norms(logits * self._fixed(logits.shape))
                found["net"] = summarise(logits) + summarise(self._net.eval()(self._images()))
                dropout = (
                    each for each in self._net.modules() if type(each) in TYPES[Kind.DROPOUT]
                )
                found["net's dropout"] = [float(vars(each)["p"]) for each in dropout]
        if parts.loss is not None:
            with self._if_possible():
                found["loss"], penalty = self._losses(has_graph=True)
                found["penalty in the loss"] = penalty if any(penalty) else []
                found["loss of good guesses"] = self._losses_of_good_guesses()
        if parts.optimizer is not None:
            with self._if_possible():
                sizes = torch.stack([each.norm() for each in self._updates()])
                found["optimizer"] = sizes.log().nan_to_num(neginf=0).tolist()
        if parts.augment is not None:
            with self._if_possible():
                once, again = self._augmented_twice()
                found["augment"] = once if once == again else [0.0]
        if parts.transform is not None:
            with self._if_possible(), self._trial():
                assert self._parts.transform is not None
                settings = self._side, self._device, self._dtype
                found |= transform_fingerprints(self._parts.transform, *settings)
        return {part: np.nan_to_num(each).tolist() for part, each in found.items()}

    def constant_buffers(self) -> list[str]:
        """The net's buffers that a training pass leaves alone, such as masks."""
        with self._if_possible(), self._trial(), torch.no_grad():
            for each in filter(keeps_its_statistics, self._net.modules()):
                each.eval()
            before = {name: each.clone() for name, each in self._net.named_buffers()}
            self._net(self._images())
            after = self._net.named_buffers()
            return [name for name, each in after if name in before and each.equal(before[name])]
        return []

    def parts_with_unsaved_state(self) -> list[str]:
        """Those that give other results the second time, though their state dicts are put back."""
        trials: dict[str, Callable[[], list[float]]] = {}
        if self._originals.model is not None:
            trials["net"] = lambda: summarise(self._net(self._images()))
        if self._originals.loss is not None:
            trials["loss"] = lambda: self._losses_in_trial(0, has_graph=False).tolist()
        found = []
        for part, run in trials.items():
            with self._if_possible(), self._trial():
                modules, results = self._parts.modules, []
                state = deepcopy(modules.state_dict())
                for _ in range(2):
                    modules.load_state_dict(state)
                    seed_globals(generator(0, "probe"), self._device)
                    results.append({part: run()})
                found += differing_parts(*results)
        return found

    def _if_possible(self) -> AbstractContextManager[None]:
        """A copy may fail for want of what could not be copied. The real steps will show more."""
        return suppress(Exception) if self._clone.has_stand_ins else nullcontext()

    def indivisible(self) -> dict[Aspect, str]:
        """What no strategy may divide, each with the reason."""
        indivisible: dict[Aspect, str] = {}
        if self._originals.model is not None:
            with self._if_possible(), self._trial():  # any two NaNs would seem to agree
                self._fixes_weights = bool(self._net(self._images()).isfinite().all())
        for check, divisions, reason in self._checks():
            try:
                holds = check()
            except Exception:  # it fails on a part of the batch or of the weights
                holds = False
            if not holds:
                indivisible = dict.fromkeys(divisions, reason) | indivisible
        return indivisible

    def _checks(self) -> Iterator[tuple[Callable[[], bool], Sequence[Aspect], str]]:
        parts = self._originals
        if (net := parts.model) is not None:
            yield (
                lambda: not has_hooks(net, BACKWARD_HOOKS),
                ANY_DIVISION,
                "a hook on a gradient would see only a part of it",
            )
            yield (
                lambda: not has_hooks(net, FORWARD_HOOKS),
                DIVIDED_NET,
                "a forward hook would see only a part of the net",
            )
            yield (
                self._net_treats_images_alone,
                [Aspect.BATCH],
                "the net mixes the images of a batch other than by nn.BatchNorm with running "
                "statistics, or draws random numbers for them",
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
                [Aspect.MICRO_BATCHES],
                "the loss is not a plain mean over the rows. Set parallel.micro_batches=1",
            )
        if parts.optimizer is not None:
            yield self._optimizer_has_no_hooks, ANY_DIVISION, "the optimizer has a hook"
            yield (
                lambda: self._updates_agree(lambda _, whole: _corner(whole)),
                [Aspect.WEIGHTS],
                "the optimizer's update of a weight depends on other weights",
            )
            yield (
                lambda: self._updates_agree(lambda i, whole: whole if i % 3 else whole[None][:0]),
                [Aspect.DEPTH],
                "the optimizer's update of a layer depends on other layers",
            )
        if parts.augment is not None:
            yield (
                lambda: operator.eq(*self._augmented_twice()),
                ANY_DIVISION,
                "augment must draw from the global generators of torch, numpy or random",
            )
        if parts.transform is not None:
            yield self._transform_treats_images_alone, [Aspect.BATCH], "transform mixes the images"

    # The net and the transform.

    def _net_treats_images_alone(self) -> bool:
        def run(rows: slice) -> list[Tensor]:
            with self._trial(), torch.no_grad():
                for each in self._net.modules():
                    if type(each) in BATCH_NORMS:  # the ranks compute these together
                        each.eval()
                with watching_draws(self._device) as drawn_from:
                    logits = [self._net(self._images()[rows])]
                # A net that draws may mix its images only now and then.
                logits += [self._net(self._images()[rows]) for _ in range(50 * bool(drawn_from))]
                return [torch.stack(logits)[:, -ROWS // 2 :], *self._net.buffers()]

        return all(map(is_close, run(slice(ROWS // 2, None)), run(slice(None))))

    def _transform_treats_images_alone(self) -> bool:
        with self._trial():
            for step in STEPS:
                with suppress(*PAST_THE_LAST_STEP if step > 1 else ()):
                    whole, half = (
                        transformed(self._parts.transform, self._images()[first:], step)
                        for first in (0, ROWS // 2)
                    )
                    if not is_close(half, whole[ROWS // 2 :]):
                        return False
        return True

    # The loss.

    def _losses(
        self, weights: int = 0, images: int = 0, has_graph: bool = False
    ) -> tuple[list[float], list[float]]:
        """Its values for fixed logits, and the gradients that it gives the net past the logits."""
        with self._trial(weights):
            losses = self._losses_in_trial(images, has_graph)
            return losses.tolist(), self._gradient_norms(losses)

    def _losses_in_trial(self, images: int, has_graph: bool, margin: float = 0) -> Tensor:
        """`margin` is added to the logit of each true class."""
        classes = len(self._classes)
        logits = self._fixed((ROWS, classes)).requires_grad_()
        if self._parts.model is not None:  # the loss may read what this pass leaves behind
            own = self._net(self._images(images))
            logits = self._fixed(own.shape) + 0 * own.nan_to_num() if has_graph else logits
        labels = torch.arange(ROWS**2, device=self._device) * classes // ROWS**2
        losses = (
            self._parts.loss_of(logits + margin * F.one_hot(each, logits.shape[1]), each)
            for each in labels.view(ROWS, ROWS).T.contiguous()
        )
        return torch.stack(list(losses))

    def _losses_of_good_guesses(self) -> list[float]:
        """Some losses differ from others only once the net has learnt."""
        with self._trial():
            return self._losses_in_trial(0, False, margin=2 + log(len(self._classes))).tolist()

    def _loss_leaves_the_net_alone(self) -> bool:
        losses, penalty = self._losses()
        return not any(penalty) and losses == self._losses(weights=1)[0]

    def _loss_is_a_plain_mean(self) -> bool:
        classes = len(self._classes)
        rows = ROWS * min(max(classes, ROWS), 256)
        with self._trial():
            logits, loss = self._fixed((rows, classes)), self._parts.loss_of
            labels = torch.arange(rows, device=self._device) * classes // rows
            pieces = torch.stack(list(map(loss, logits.clone().chunk(ROWS), labels.chunk(ROWS))))
            return is_close(pieces.mean(), loss(logits, labels), 1e-5)

    # The optimizer.

    def _updates(self, piece: Piece = lambda _, whole: whole) -> list[Tensor]:
        """How far three steps move each parameter, of which the optimizer holds only `piece`."""
        with self._trial():
            parameters = list(self._net.parameters())
            optimizer = self._parts.make_optimizer(parameters)
            require(
                all(p.default is not p.empty or p.kind is not p.POSITIONAL_OR_KEYWORD
                    for p in signature(optimizer.step).parameters.values()),
                f"The optimizer's step needs a closure, as {type(optimizer).__name__} does, and "
                "fit has none to give. Use another optimizer.",
            )  # fmt: skip
            vars(optimizer).update({key: {} for key in STEP_HOOKS})  # they expect whole parameters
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
            return first + [a.detach() - b for a, b in zip(parameters, starts, strict=True)]

    def _updates_agree(self, piece: Piece) -> bool:
        wholes = self._updates()
        expected = [piece(i % (len(wholes) // 2), each) for i, each in enumerate(wholes)]
        return all(
            is_close(a, b, 1e-3) for a, b in zip(self._updates(piece), expected, strict=True)
        )

    def _optimizer_has_no_hooks(self) -> bool:
        with self._trial():
            optimizer = self._parts.make_optimizer(self._net.parameters())
        return not any(getattr(optimizer, key) for key in STEP_HOOKS)

    # The augmentation.

    def _augmented_twice(self) -> list[list[float]]:
        augmented, shape, results = (
            self._clone().augmented,
            (4 * ROWS, 3, self._side, self._side),
            [],
        )
        for draws in (generator(0, "probe"), generator(0, "probe")):
            images = torch.from_numpy(draws.integers(0, 256, shape, "uint8"))
            with seeded_globals(draws, CPU):
                results.append(summarise(torch.stack([augmented(each) for each in images])))
        return results

    # The fixed values.

    @contextmanager
    def _trial(self, seed: int = 0) -> Iterator[None]:
        """Make new copies, and give the net fixed weights."""
        self._parts, draws = self._clone(), generator(seed, "probe's weights")
        self._net = nn.Module() if self._parts.model is None else self._parts.model
        if self._parts.model is None and self._parts.optimizer is not None:
            self._net = empty_net(self._model_keys, self._classes).to_empty(device="cpu")
        with seeded_globals(generator(0, "probe"), self._device):
            self._parts.modules.append(self._net).to(self._device, self._dtype).zero_grad()
            train_without_dropout(self._net)
            for each in self._net.state_dict().values() if self._fixes_weights or seed else ():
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
        return fixed_values(shape, seed).to(self._device, self._dtype)

    def _images(self, seed: int = 0) -> Tensor:
        return fixed_images(self._side, seed).to(self._device, self._dtype)

    def _gradient_norms(self, outputs: Tensor) -> list[float]:
        if outputs.requires_grad:
            outputs.sum().backward()
        return [0.0 if p.grad is None else p.grad.norm().item() for p in self._net.parameters()]


def has_hooks(net: nn.Module, tables: Sequence[str] = FORWARD_HOOKS + BACKWARD_HOOKS) -> bool:
    """PyTorch's hooks for all modules count too."""
    owners = *net.modules(), *net.parameters()
    return any(getattr(each, table, None) for each in owners for table in tables) or any(
        getattr(nn.modules.module, f"_global{table}", None) for table in tables
    )


def _corner(tensor: Tensor) -> Tensor:
    """The first half of a parameter's outputs and of its inputs."""
    return tensor[tuple(slice((size + 1) // 2) for size in tensor.shape[:2])]
