import functools
import logging

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from alexnet import cli
from alexnet.data.config import DataConfig
from alexnet.data.dataset import open_dataset
from alexnet.data.scoring import open_whole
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
        return DataConfig(**values | {"cache_dir": str(values["cache_dir"])})

    return configure


@pytest.fixture
def open_data(configure_data):
    """`whole` opens the images as for a net that never saw them."""

    def open_(root=None, *, size=SIZE, training=True, whole=False, **keys):
        config = configure_data(root, **keys)
        return open_whole(config, size) if whole else open_dataset(config, size, training=training)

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
def warnings_of(open_data, log):
    """What opening a root warns of, which must be the same when its pack is there."""

    def open_twice(root, **keys):
        said = []
        for _ in range(2):
            log.clear()
            open_data(root, size=2, **keys)
            found = (each.message for each in log.records if each.levelno == logging.WARNING)
            said.append("\n".join(each for each in found if "has changed" not in each))
        assert said[0] == said[1] and "Preparing" not in log.text
        return said[0].replace(f"{root}/", "")

    return open_twice
