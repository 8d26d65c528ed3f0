"""The nets of `conf/model/`, and which of them an ablation suits."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from alexnet.errors import UserError, require, require_choice
from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import initial_weights
from alexnet.model.nets import BuiltInNet, net_from_weights
from alexnet.settings.fields import CONF, flatten


def build(
    preset: str = "original", classes: int | Sequence[str] = 1000, seed: int = 0, **keys: Any
) -> BuiltInNet:
    """A new net, with the weights that a run with this seed starts from.

    `classes` is their number or their ids. Further arguments change `model` keys, as in
    `build("tiny", dropout=0.2, widths={"fc6": 512})`.
    """
    config = configure_model(preset, **keys)
    before, after = (
        dict(flatten(asdict(each), "model.")) for each in (configure_model(preset), config)
    )
    for key, reason in config.unused_keys().items():
        require(
            after[key] == before.get(key, False), f"{key} would have no effect, since {reason}."
        )
    ids = [str(label) for label in range(classes)] if isinstance(classes, int) else list(classes)
    require(ids, f"classes={classes} leaves the net without an output.")
    return net_from_weights(config, ids, initial_weights(config, ids, seed))


def configure_model(preset: str, **keys: Any) -> ModelConfig:
    require_choice("preset", preset, sorted(path.stem for path in CONF.glob("model/*.yaml")))
    try:
        values: Any = OmegaConf.to_container(OmegaConf.merge(*_files(preset), keys))
    except (OmegaConfBaseException, TypeError) as error:
        raise UserError(f"The model keys {keys} are refused: {error}") from error
    return ModelConfig.from_dict(values)


def check_ablation(ablation: str, config: ModelConfig) -> None:
    """Refuse an ablation that would not do to this net what its name says."""
    require(
        ablation != "no_overlap" or not config.layers,
        "ablation=no_overlap is for AlexNet. The CIFAR-10 nets' pools always overlap.",
    )
    require(
        ablation != "one_column" or config.name == "tiny",
        "ablation=one_column has the widths of model=tiny. At full size, use model=half. For any "
        "other net, set model.columns=1 and halve the convolutions' widths.",
    )


def _files(preset: str) -> list[Any]:
    """A preset's keys, after those of the presets that it starts from."""
    keys: Any = OmegaConf.load(CONF / "model" / f"{preset}.yaml")
    bases = [base for base in keys.pop("defaults", ()) if base != "_self_"]
    return [*(each for base in bases for each in _files(base)), keys]
