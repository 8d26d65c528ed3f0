"""Data sets of (image, label), as `fit` takes them."""

import random

import numpy as np
import pytest
import torch
from PIL import ImageOps
from torch.utils.data import DataLoader, Subset, TensorDataset

from alexnet.data.dataset import pack_datasets
from alexnet.errors import UserError
from tests.data.forms import SIZE, noise


class Named(list):
    classes = ("zebra", "ant", "Ant")


def items(count, seed=0, labels=(0, 1, 2)):
    return [(noise([seed, n], SIZE, SIZE), labels[n % len(labels)]) for n in range(count)]


def pairs(images):
    return sorted((images.read(i).tobytes(), images.labels[i]) for i in range(len(images)))


def expected(some):
    return sorted((image.tobytes(), label) for image, label in some)


@pytest.fixture
def pack(configure_data):
    """With the keys of the default `data`, as in a config that names none."""
    return lambda train, val, **keys: pack_datasets(
        train, val, configure_data(data="synthetic", **keys), SIZE
    )


def test_pixels_labels_and_names_are_kept(pack):
    train, val = Named(items(400)), items(6, seed=1)
    data = pack(Subset(train, range(399)), val)
    assert data.classes == ["zebra", "ant", "Ant"]
    assert (pairs(data.train), pairs(data.val)) == (expected(train[:399]), expected(val))


@pytest.mark.parametrize("channels", [1, 3])
def test_tensors_are_images(channels, pack):
    images = torch.randint(256, (6, channels, SIZE, SIZE), dtype=torch.uint8)
    tensors = TensorDataset(images, torch.tensor([0, 0, 0, 1, 1, 1]))
    data = pack(tensors, tensors)
    found = np.stack([data.train.read(i) for i in range(6)])
    assert np.array_equal(found, images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1))


def test_a_label_keeps_its_number_where_others_are_absent(pack):
    train, val = items(6, labels=(1, 11)), items(3, 1, labels=(1, 11, 12))
    data = pack(train, val)
    assert len(data.classes) == 13
    assert (pairs(data.train), pairs(data.val)) == (expected(train), expected(val))


def test_validation_labels_follow_their_own_names(pack):
    val = Named(items(2, 1, labels=(0, 1)))
    val.classes = ["Ant", "zebra"]
    assert pairs(pack(Named(items(6)), val).val) == expected([(val[0][0], 2), (val[1][0], 0)])


def test_classes_of_one_name_stay_two(pack):
    train = Named(items(6))
    train.classes = ["crane", "heron", "crane"]
    assert pack(train, None).classes == ["crane (0)", "heron", "crane (2)"]


def test_the_subset_keys_cut_it(pack):
    keys = {"classes": ["ant", "zebra"], "train_per_class": 3, "val_per_class": 1}
    data = pack(Named(items(30)), items(9, 1), **keys)
    assert (data.classes, len(data.train), len(data.val)) == (["zebra", "ant"], 6, 2)


def test_a_pack_is_reused_only_for_the_same_contents(pack, log):
    first = pack(items(6), items(3, 1))
    assert pack(items(6), items(3, 1)).folder == first.folder
    assert log.text.count("Preparing 9 images") == 1
    relabelled, repainted = items(6), items(6)
    relabelled[4] = relabelled[4][0], 2
    repainted[5][0].putpixel((3, 3), (1, 2, 3))
    for train in (relabelled, repainted):
        assert pairs(pack(train, items(3, 1)).train) == expected(train)
    assert pack(Named(items(6)), items(3, 1)).classes == list(Named.classes)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ((torch.rand(3, 8, 8), 0), r"torch\.float32.*\n.*without ToTensor"),
        ((torch.zeros(8, 8, 3, dtype=torch.uint8), 0), r"shape \(8, 8, 3\).*\n.*C×H×W"),
        ((np.zeros((8, 8, 3), np.uint8), 0), r"ndarray.*\n.*Image\.fromarray"),
        ((noise(0), "ant"), "type str for its label"),
        ((noise(0), 1.0), "type float for its label"),
        ((noise(0), -1), "the label -1"),
        ((noise(0), 3), r"the label 3, but \.classes has only 3"),
        ((noise(0), 0, "path"), "tuple and length 3"),
        ({"image": noise(0), "label": 0}, "type dict"),
    ],
)
def test_a_wrong_item_is_named(item, cause, pack):
    with pytest.raises(UserError, match=f"Item 3 of the validation set .*{cause}"):
        pack(Named(items(6)), [*items(3), item])


def test_what_is_no_fixed_data_set_is_refused(pack):
    class Mirrored(list):
        draw = random.Random(0)

        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return ImageOps.mirror(image) if self.draw.random() < 0.5 else image, label

    with pytest.raises(UserError, match="another image each time"):
        pack(Mirrored(items(12)), None)
    with pytest.raises(UserError, match="of type DataLoader"):
        pack(DataLoader(items(6)), None)
    with pytest.raises(UserError, match="validation set is empty"):
        pack(items(6), [])
