"""Keeps programs working that use the names of earlier releases. No command depends on this.

`names.py` lists every such name. The other modules are adapters for those whose signature changed,
and are imported only when a program asks for one.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from alexnet.compat.names import ALIASES


def install() -> None:
    sys.meta_path.insert(0, _Importer())
    for old, new in ALIASES.items():
        module, _, path = old.partition(":") if ":" in old else old.rpartition(".")
        if module in ALIASES:
            continue  # `_Importer` adds this name when the old module is imported
        owner, _, name = path.rpartition(".")
        if owner:
            setattr(resolve_name(f"{module}:{owner}"), name, _OldMember(name, new))
        else:
            vars(import_module(module))["__getattr__"] = partial(_old_attribute, module)
    net = resolve_name("alexnet.model.network:AlexNet")
    net.__init__ = _taking_exchange(net.__init__, 3, "initialise")
    net.from_weights = classmethod(_taking_exchange(net.from_weights.__func__, 4, "from_weights"))


def _old_attribute(module: str, name: str) -> Any:
    if f"{module}:{name}" in ALIASES:
        return resolve_name(ALIASES[f"{module}:{name}"])
    if f"{module}.{name}" in ALIASES:
        return import_module(f"{module}.{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Importer:
    """Importing a module by its old name gives the new module, with the old names added to it."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name in ALIASES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        module = sys.modules[name] = import_module(ALIASES[name])
        if hasattr(module, "__path__"):  # a package, whose modules may have other names too
            vars(module)["__getattr__"] = partial(_old_attribute, name)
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
