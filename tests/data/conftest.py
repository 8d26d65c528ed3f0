import functools
import logging

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from alexnet import cli
from alexnet.data.config import DataConfig
from alexnet.data.dataset import open_dataset
from tests.data.forms import SIZE, class_folders, photographs


@functools.cache
def _defaults(name):
    with initialize_config_dir(str(cli.CONF), version_base="1.3"):
        return OmegaConf.to_container(compose("prepare", [f"data={name}"]).data)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def open_data(cache):
    """`open_dataset` with the YAML's defaults, these keys, and a cache of the test's own."""

    def open_(root=None, *, data="folder", size=SIZE, training=True, **keys):
        values = _defaults(data) | {"root": root and str(root), "cache_dir": cache} | keys
        values["cache_dir"] = str(values["cache_dir"])
        return open_dataset(DataConfig(**values), size, training=training)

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
