"""Packing the user's objects for another process."""

import io
import marshal
import pickle
from types import CodeType

import cloudpickle
from torch import nn
from torch.nn.utils import parametrize

from alexnet.errors import UserError


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        if isinstance(value, CodeType):  # cloudpickle would drop the file name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, nn.Module) and parametrize.is_parametrized(value):
            return object.__new__, (type(value),), vars(value)  # which PyTorch would refuse
        return super().reducer_override(value)


def pickled(work: object) -> bytes:
    """Unlike `pickle`, this also sends the classes and functions of a script or a notebook."""
    try:
        Pickler(file := io.BytesIO()).dump(work)
        return file.getvalue()
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"What you passed cannot be sent to the ranks: {error}.\n"
            "Keep open files, locks and generators out of it, or use parallel=single."
        ) from error
