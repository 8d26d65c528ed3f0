import functools
import logging
import re
import shlex

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from alexnet.config import cli
from alexnet.data.config import DataConfig
from alexnet.data.dataset import open_dataset
from alexnet.errors import UserError
from alexnet.settings.fields import parse
from tests.data.forms import SIZE, class_folders, photographs


@functools.cache
def _defaults(name):
    with initialize_config_dir(str(cli.CONF), version_base="1.3"):
        return OmegaConf.to_container(compose("prepare", [f"data={name}"]).data)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def configure_data(cache):
    """The YAML's defaults, these keys, and a cache of the test's own."""

    def configure(root=None, *, data="folder", **keys):
        values = _defaults(data) | {"root": root and str(root), "cache_dir": cache} | keys
        return parse(DataConfig, values, "data.")

    return configure


@pytest.fixture
def open_data(configure_data):
    def open_(root=None, *, size=SIZE, training=True, **keys):
        return open_dataset(configure_data(root, **keys), size, training=training)

    return open_


@pytest.fixture
def folders(tmp_path):
    """Class folders: three of ImageNet's classes, each with 8 training and 3 validation images."""
    class_folders(tmp_path / "images", photographs("train"), photographs("val"))
    return tmp_path / "images"


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("alexnet"), "propagate", True)
    caplog.set_level(logging.INFO, "alexnet")
    return caplog


@pytest.fixture
def remedies(open_data):
    """Open a root that must be refused. Return each key that the refusal prints, as it is typed."""

    def refused(root, cause, **keys):
        with pytest.raises(UserError, match=cause) as refusal:
            open_data(root, size=2, **keys)
        typed = re.findall(r"data\.\w+=(?:'[^']*'|\S+)", str(refusal.value))
        words = (shlex.split(each.rstrip(".,"))[0] for each in typed if "=FILE" not in each)
        parsed = OverridesParser.create().parse_overrides(list(words))
        return {each.key_or_group.removeprefix("data."): each.value() for each in parsed}

    return refused
