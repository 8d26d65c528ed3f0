"""Refusing a key that the other keys leave without an effect."""

from collections.abc import Mapping
from typing import Any

from alexnet.errors import UserError
from alexnet.settings import flatten


def refuse_unused(given: Mapping[str, Any], unused: Mapping[str, str]) -> None:
    """Refuse a `given` key that is `unused`, unless it is given only to be switched off."""
    for key, value in flatten(given):
        if key in unused and value not in (None, []):
            raise UserError(f"{key} would have no effect, since {unused[key]}. Leave it out.")
