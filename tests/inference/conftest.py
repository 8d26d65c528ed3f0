import pytest
from PIL import Image

from alexnet import configure
from alexnet.data.dataset import open_dataset
from tests.support import SMALL, train_small

LEARNS = ["data.train_per_class=32", "train.epochs=8", "recipe.lr=0.002"]


@pytest.fixture(scope="session")
def trained(tmp_path_factory, _environment):
    """A run whose net is better than chance and worse than perfect, so that mix-ups show."""
    folder = tmp_path_factory.mktemp("trained")
    metrics = train_small(folder, *LEARNS)
    assert 0 < metrics["top1_error"] < 90
    return folder


@pytest.fixture(scope="session")
def dataset(_environment):
    return open_dataset(configure(*SMALL, *LEARNS).data, 76)


@pytest.fixture
def photos(tmp_path, dataset):
    """The validation images of the last three classes, as class folders."""
    for index, label in enumerate(dataset.val.labels):
        if label >= 7:
            path = tmp_path / "photos" / "val" / dataset.classes[label] / f"{index:02}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(dataset.val.read(index)).save(path)
    return tmp_path / "photos"
