"""The checkpoint file: one format for every strategy, of tensors and plain types only."""

import pickle
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from alexnet.data.statistics import Statistics
from alexnet.errors import UserError, require
from alexnet.files import atomic_write
from alexnet.foreign import PUBLISHED, formats, read_foreign
from alexnet.foreign.exported import CONVERT_FIRST, read_exported
from alexnet.model.config import ModelConfig
from alexnet.model.nets import BuiltInNet, net_from_weights
from alexnet.records import Fingerprints, Speed, Validation

FORMAT, VERSION = "alexnet-checkpoint", 1


class DamagedCheckpointError(UserError):
    pass


@dataclass
class Checkpoint:
    config: dict[str, Any]
    classes: list[str]  # ids, in label order
    data: dict[str, Any]  # the fields of a `DataRecord`
    mean: Tensor
    pca_components: Tensor
    pca_scales: Tensor
    model: dict[str, Tensor]
    momentum: dict[str, Tensor]
    momentum_rates: dict[str, float]
    loss_scaler: tuple[float, int] | None
    schedule: dict[str, Any]
    step: int  # steps done
    history: list[Validation]
    speed: Speed
    log_sizes: dict[str, int]  # in bytes; a resume cuts off what was logged later
    # Of the epoch under way: the images trained on, and their top-1 and top-5 errors.
    training_counts: tuple[int, ...] = (0, 0, 0)
    own_net: str | None = None  # the class and layers of a net that the `model` keys do not build
    # The loss, optimizer and transform that were passed to `fit`, each with a description.
    own_parts: dict[str, str] = field(default_factory=dict)
    fingerprints: Fingerprints = field(default_factory=dict)  # of those parts and the net
    # In place of `momentum`: each parameter's state in a `torch.optim` optimizer.
    optimizer: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.config = {**self.config, "model": asdict(self._model_keys)}  # with the optional keys

    @classmethod
    def of_weights(cls, step: int = 0, **known: Any) -> Self:
        """A net without a run to resume. It needs `config`, `classes`, `data`, `mean`, `model`."""
        unset: dict[str, Any] = {
            **{
                name: {}
                for name in ("momentum", "momentum_rates", "schedule", "speed", "log_sizes")
            },
            **{"pca_components": torch.eye(3), "pca_scales": torch.zeros(3)},
        }
        return cls(step=step, history=[], loss_scaler=None, **unset, **known)

    def describe(self) -> str:
        """Which net this is, for reports."""
        title = self.model_config.title
        if source := self.config.get("converted_from"):
            return f"{title}, converted from {source}"
        steps = f"after {self.step:,} steps" if self.step else "from a run"
        return f"{title} {steps} on {self.data['description']}"

    @property
    def model_config(self) -> ModelConfig:
        require(
            not self.own_net,
            "This checkpoint holds a net that was passed to alexnet.fit, and only its own code can "
            "build it.\nIn Python, use alexnet.load(path, model=net), or Classifier's model=net.",
        )
        return self._model_keys

    @property
    def _model_keys(self) -> ModelConfig:
        return ModelConfig.from_dict(self.config["model"])

    @property
    def nbytes(self) -> int:
        leaves = tree_leaves((self.model, self.momentum, self.optimizer))
        return sum(each.nbytes for each in leaves if isinstance(each, Tensor))

    @property
    def statistics(self) -> Statistics:
        return Statistics(self.mean.clone(), self.pca_components.clone(), self.pca_scales.clone())

    def network(self) -> BuiltInNet:
        # Copied, so that the net does not depend on the mapped file.
        weights = {name: tensor.clone() for name, tensor in self.model.items()}
        net = net_from_weights(self.model_config, self.classes, weights).eval()
        self._label(net)
        return net

    def load_into(self, net: nn.Module) -> None:
        net.load_state_dict(self.model)
        if isinstance(net, BuiltInNet):
            self._label(net)

    def _label(self, net: Any) -> None:
        """Give the net its classes, and what `alexnet.save` needs to write it again."""
        net.classes = list(self.classes)
        config = {"data": self.config.get("data", {})}
        net.origin = {
            "config": config,
            "data": self.data,
            "mean": self.mean.clone(),
            "step": self.step,
        }

    def save(self, path: Path, *, keep_old_as: Path | None = None) -> None:
        content = {**vars(self), "config": {**self.config, "model": self._model_keys.to_dict()}}
        with atomic_write(path, keep_old_as=keep_old_as) as file:
            try:
                torch.save({"format": FORMAT, "version": VERSION, **content}, file)
            except RuntimeError as error:  # torch hides a full disk behind an error of its own
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Map the file, so that a rank reads into memory only the parts that it holds."""
        if path == PUBLISHED:
            return cls.of_weights(**read_foreign(path))
        path = Path(path).expanduser()
        require(not path.is_dir(), f"{path} is a folder. Name a file in it, such as best.pt.")
        require(path.exists(), f"There is no checkpoint at {path}.")
        kind = formats.file_format(path)
        if kind == formats.SAFETENSORS:
            return cls.of_weights(**read_exported(path))
        if kind == formats.DAMAGED or (kind == formats.UNKNOWN and path.suffix == ".pt"):
            raise DamagedCheckpointError(f"{path} is damaged, or is not a checkpoint.")
        require(kind == formats.PYTORCH, formats.describe_refusal(path, kind))
        try:
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except (RuntimeError, pickle.UnpicklingError):
            content = None
        require(
            isinstance(content, dict) and content.get("format") == FORMAT,
            f"{path} is not a checkpoint of this project. Name a run's last.pt or best.pt.\n"
            + CONVERT_FIRST,
        )
        require(
            isinstance(content.get("version"), int) and content["version"] <= VERSION,
            f"{path} has format {content.get('version')}, newer than this release's {VERSION}. "
            "Upgrade alexnet to open it.",
        )
        names = [
            each.name
            for each in fields(cls)
            if each.name in content or each.default is each.default_factory is MISSING
        ]
        missing = [name for name in names if name not in content]
        require(not missing, f"{path} is not a whole checkpoint: it lacks {', '.join(missing)}.")
        return cls(**{name: content[name] for name in names})
