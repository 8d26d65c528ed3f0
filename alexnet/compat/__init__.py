"""Keeps programs working that use the names of earlier releases. No command depends on this.

`names.py` lists every such name. The other modules are adapters for those whose signature changed,
and are imported only when a program asks for one.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from alexnet.compat.names import ALIASES


def install() -> None:
    sys.meta_path.insert(0, _Importer())


def old_attribute(module: str, name: str) -> Any:
    """A name that a module used to have. A package's modules count, since they came with it."""
    if f"{module}:{name}" in ALIASES:
        return resolve_name(ALIASES[f"{module}:{name}"])
    if "__path__" in vars(sys.modules[module]) and find_spec(f"{module}.{name}"):
        return import_module(f"{module}.{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _WithOldNames(SourceFileLoader):
    """Gives a module and its classes their old names as soon as it has been imported."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module).setdefault("__getattr__", partial(old_attribute, self.name))
        for old, new in ALIASES.items():
            place, _, path = old.partition(":")
            owner, _, name = path.rpartition(".")
            if place == self.name and owner:
                setattr(getattr(module, owner), name, _OldMember(name, new))
        if self.name == "alexnet.model.network":
            net = module.AlexNet
            net.__init__ = _taking_exchange(net.__init__, 3, "initialise")
            from_weights = _taking_exchange(net.from_weights.__func__, 4, "from_weights")
            net.from_weights = classmethod(from_weights)


class _Importer:
    """Importing a module by its old name gives the new module, with the old names added to it."""

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        if name in ALIASES:
            loader: Any = self
            return ModuleSpec(name, loader)
        spec = PathFinder.find_spec(name, path) if name.startswith("alexnet.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _WithOldNames(name, spec.loader.path)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        module = sys.modules[name] = import_module(ALIASES[name])
        if hasattr(module, "__path__"):  # a package, whose modules may have other names too
            vars(module)["__getattr__"] = partial(old_attribute, name)
        for old, new in ALIASES.items():
            if old.startswith(f"{name}:"):
                setattr(module, old.partition(":")[2], resolve_name(new))


class _OldMember:
    """A method or a property that a class used to have."""

    def __init__(self, name: str, new: str) -> None:
        self._name, self._new = name, new

    def __get__(self, instance: object, owner: type) -> Any:
        layers = getattr(instance, "_modules", {})  # a changed net may give a layer this name
        if self._name in layers:
            return layers[self._name]
        return resolve_name(self._new).__get__(instance, owner)


def _taking_exchange(method: Callable[..., Any], place: int, adapter: str) -> Callable[..., Any]:
    """Let a method of `AlexNet` take the `exchange` that used to be its last argument."""

    @wraps(method)
    def either(*arguments: Any, **named: Any) -> Any:
        if len(arguments) > place or "exchange" in named:
            return resolve_name(f"alexnet.compat.network:{adapter}")(*arguments, **named)
        return method(*arguments, **named)

    del either.__wrapped__  # or `inspect.signature` would leave the argument out
    return either
