"""The checkpoint file: one format for every strategy, of tensors and plain types only."""

import base64
import json
import pickle
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.data.record import TrainingSet
from alexnet.data.statistics import Statistics
from alexnet.errors import UserError, require
from alexnet.foreign import TORCHVISION, formats, read_foreign
from alexnet.model.config import ModelConfig
from alexnet.model.nets import BuiltInNet, net_from_weights
from alexnet.runs.records import Fingerprints, Speed, Validation
from alexnet.system.files import atomic_write

FORMAT, VERSION = "alexnet-checkpoint", 1
SHIPPED = {
    name: Path(__file__).parents[1] / "trained" / f"{name}.pt"
    for name in ("cifar10", "mini_imagenet")
}
NAMED_NETS = *SHIPPED, TORCHVISION  # each of these words may stand in place of a file
ORIGIN = "_alexnet_origin"  # the attribute in which a net remembers what it was trained with
_CONVERT_FIRST = (
    "For torchvision's or Caffe's weights, run python -m alexnet.convert first. For the state dict "
    "of a net that you can build, use alexnet.load(path, model=net) and then alexnet.save."
)
_NO_BEST = (
    "\nA run that is scored on a test split chooses no best.pt. Name the run's folder, which "
    "stands for its last.pt."
)


class DamagedCheckpointError(UserError):
    pass


def checkpoint_file(name: str | Path) -> str:
    """A run's folder stands for its last.pt, which is the net whose error the run reports."""
    folder = Path(name).expanduser()
    if name in NAMED_NETS or not folder.is_dir():
        return str(name)
    require(
        (folder / "last.pt").is_file(),
        f"{folder} is a folder without a last.pt. Name one run's folder, or a checkpoint's file.",
    )
    return str(folder / "last.pt")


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
    # Of the epoch under way: the images trained on, and their top-1 and top-5 errors.
    training_counts: tuple[int, ...] = (0, 0, 0)
    own_net: str | None = None  # the class and layers of a net that the `model` keys do not build
    # The functions that were passed to `fit`, each with a description.
    own_parts: dict[str, str] = field(default_factory=dict)
    fingerprints: Fingerprints = field(default_factory=dict)  # of those parts and the net
    # In place of `momentum`: each parameter's state in a `torch.optim` optimizer.
    optimizer: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    trained_on: list[TrainingSet] | None = None  # also through every `train.init_from`
    part_states: dict[str, dict[str, Tensor]] = field(default_factory=dict)  # such as a loss's
    unsaved_state: list[str] = field(default_factory=list)  # the parts that keep more than that
    # Up to version 0.1.0, a BatchNorm that the recipe froze still updated its statistics.
    freezes_statistics: bool = False

    def __post_init__(self) -> None:
        self.config = {**self.config, "model": asdict(self._model_keys)}  # with the optional keys

    @classmethod
    def of_weights(cls, step: int = 0, **known: Any) -> Self:
        """A net without a run to resume. It needs `config`, `classes`, `data`, `mean`, `model`."""
        return cls(
            **known,
            step=step,
            pca_components=torch.eye(3),
            pca_scales=torch.zeros(3),
            momentum={},
            momentum_rates={},
            loss_scaler=None,
            schedule={},
            history=[],
            speed={"images_per_second": 0.0},
        )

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
    def statistics(self) -> Statistics:
        return Statistics(self.mean.clone(), self.pca_components.clone(), self.pca_scales.clone())

    @property
    def mirrors(self) -> bool:
        """Whether the net has learnt that a mirror image is of the same class."""
        return bool(self.config.get("recipe", {}).get("mirrors", True))

    @property
    def has_transform(self) -> bool:
        """Whether the net's input went through a transform, which only the user's code has."""
        return "transform" in self.own_parts

    def require_no_transform(self) -> None:
        require(
            not self.has_transform,
            "This net was trained with a transform, and gives wrong results without it.\n"
            "Only your code has that function, so use alexnet.Classifier(path, transform=...).",
        )

    def network(self) -> BuiltInNet:
        # Copied, so that the net does not depend on the mapped file.
        weights = {name: tensor.clone() for name, tensor in self.model.items()}
        net = net_from_weights(self.model_config, self.classes, weights).eval()
        self._annotate(net)
        return net

    def load_into(self, net: nn.Module) -> None:
        net.load_state_dict(self.model)
        self._annotate(net)

    def _annotate(self, net: nn.Module) -> None:
        """Give the net its classes, and what `alexnet.save` needs to write it again."""
        if isinstance(getattr(net, "classes", []), list):  # a user's net may keep a count there
            vars(net)["classes"] = list(self.classes)
        vars(net)[ORIGIN] = {
            "config": {k: each for k, each in self.config.items() if k != "converted_from"},
            "trained_on": self.trained_on,
            "classes": list(self.classes),
            "data": self.data,
            "mean": self.mean.clone(),
            "step": self.step,
            "own_parts": {k: each for k, each in self.own_parts.items() if k == "transform"},
            "fingerprints": {k: each for k, each in self.fingerprints.items() if "transform" in k},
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
        """Open a file, a run's folder, or one of the `NAMED_NETS`.

        The file is mapped, so that a rank reads into memory only the parts that it holds.
        """
        if path in NAMED_NETS:
            here = Path(path)
            require(
                not (here.is_file() or any(here.glob("last.pt")) or any(here.glob("*/last.pt"))),
                f"{path} is the name of a published net, and also of your own weights in this "
                f"folder.\nWrite ./{path} for yours, or work in another folder.",
            )
        if path == TORCHVISION:
            return cls.of_weights(**read_foreign(path))
        if path in NAMED_NETS:
            path = SHIPPED[str(path)]
        path = Path(checkpoint_file(path)).expanduser()
        is_in_a_run = path.name == "best.pt" and path.with_name("last.pt").exists()
        require(path.exists(), f"There is no checkpoint at {path}.{_NO_BEST * is_in_a_run}")
        kind = formats.file_format(path)
        if kind == formats.SAFETENSORS:
            return cls._load_export(path)
        if kind == formats.DAMAGED or (kind == formats.UNKNOWN and path.suffix == ".pt"):
            raise DamagedCheckpointError(f"{path} is damaged, or is not a checkpoint.")
        require(kind == formats.PYTORCH, formats.describe_refusal(path, kind))
        try:
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except (RuntimeError, pickle.UnpicklingError):
            content = None
        require(
            isinstance(content, dict) and content.get("format") == FORMAT,
            f"{path} is not a checkpoint of this project. Name a run's folder or .pt file.\n"
            + _CONVERT_FIRST,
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

    @classmethod
    def _load_export(cls, path: Path) -> Self:
        """Read a safetensors file that `export` has written."""
        weights, metadata = formats.read_safetensors(path)
        require(
            "mean" in weights and {"model", "classes", "trained_on"} <= set(metadata),
            f"{path} was not written by alexnet.export.\n{_CONVERT_FIRST}",
        )
        origin = json.loads(metadata.get("origin", "{}"))  # the oldest exports have none
        model, mean = json.loads(metadata["model"]), weights.pop("mean")
        # The file has the centre of the mean image, and no more of it is ever subtracted.
        spare = model["image_size"] - model["crop_size"]
        return cls.of_weights(
            config={**origin.get("config", {}), "model": model},
            classes=json.loads(metadata["classes"]),
            data={**origin.get("data", {}), "description": metadata["trained_on"]},
            mean=F.pad(mean, (spare // 2, spare - spare // 2) * 2, mode="replicate"),
            model=weights,
            step=origin.get("step", 0),
            trained_on=origin.get("trained_on") and list(map(_decoded, origin["trained_on"])),
        )


def encoded(trained: TrainingSet) -> dict[str, Any]:
    """As an export's JSON has it."""
    digests = trained["digests"]
    text = None if digests is None else base64.b64encode(digests.numpy().tobytes()).decode()
    return {**trained, "digests": text}


def _decoded(stored: dict[str, Any]) -> dict[str, Any]:
    content = bytearray(base64.b64decode(stored["digests"] or ""))
    return stored | {"digests": torch.frombuffer(content, dtype=torch.int64) if content else None}
