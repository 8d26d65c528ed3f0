"""Copies of the user's objects that share no state with them, for `fit` to try before a run."""

import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any, Generic, Self, TypeVar

import cloudpickle
import torch
from torch import nn

from alexnet.launch.pickling import Pickler

T = TypeVar("T")

_GRADIENT_HOOKS = {
    "_backward_hooks": "register_hook",
    "_post_accumulate_grad_hooks": "register_post_accumulate_grad_hook",
}


class Cloner(Generic[T]):
    """Each call gives a new copy, with its own closures, classes and global variables.

    `deepcopy` would share functions, and so the counters and the very net that they refer to.
    """

    def __init__(self, original: T) -> None:
        pickler = _Copier(file := io.BytesIO())
        with _user_modules_by_value():
            pickler.dump(original)
        self._pickled, self.has_stand_ins = file.getvalue(), pickler.has_stand_ins

    def __call__(self) -> T:
        copy: T = pickle.loads(self._pickled)
        return copy


class StandIn:
    """Stands for what cannot be copied, such as an open file or a lock, and does nothing."""

    def __getattr__(self, name: str) -> Self:
        return self

    def __call__(self, *arguments: object, **keywords: object) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        pass


class _Copier(Pickler):
    has_stand_ins = False

    def reducer_override(self, value: Any) -> Any:
        # PyTorch leaves the hooks out of these two.
        if isinstance(value, torch.optim.Optimizer):
            return object.__new__, (type(value),), vars(value)
        if type(value) is nn.Parameter:
            hooks = {key: list((getattr(value, key) or {}).values()) for key in _GRADIENT_HOOKS}
            state = vars(value), hooks
            return nn.Parameter, (value.data, value.requires_grad), state, None, None, _restore
        reduced: Any = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # Given its id, cloudpickle would find the user's own class again, and rewrite it.
            make, (*arguments, _id, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        is_known = isinstance(value, type | FunctionType) or type(value) in self.dispatch_table
        if reduced is not NotImplemented or (is_known and not isinstance(value, io.IOBase)):
            return reduced
        try:
            return value.__reduce_ex__(self.proto)
        except Exception:  # each library refuses in its own way
            self.has_stand_ins = True
            return StandIn, ()


def _restore(parameter: nn.Parameter, state: tuple[dict[str, Any], dict[str, list[Any]]]) -> None:
    vars(parameter).update(state[0])
    trains = parameter.requires_grad
    for key, hooks in state[1].items():
        for hook in hooks:
            getattr(parameter.requires_grad_(True), _GRADIENT_HOOKS[key])(hook)
    parameter.requires_grad_(trains)


@contextmanager
def _user_modules_by_value() -> Iterator[None]:
    """A function that a module of the user's defines would otherwise be passed on by its name."""
    standard, known = sysconfig.get_path("stdlib"), cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            is_installed = file.startswith(standard) or "-packages" in file
            is_ours = name.partition(".")[0] in ("alexnet", "torch", "torchvision", "numpy")
            is_the_users = file.endswith(".py") and not (is_installed or is_ours)
            if is_the_users and module.__name__ == name and name not in known:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
