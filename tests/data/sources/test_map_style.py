"""Data sets of (image, label), as `fit` takes them."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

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
    labels = torch.tensor([0, 0, 0, 1, 1, 1])
    data = pack(TensorDataset(images, labels), TensorDataset(255 - images, labels))
    found = np.stack([data.train.read(i) for i in range(6)])
    assert np.array_equal(found, images.expand(-1, 3, -1, -1).permute(0, 2, 3, 1))


def test_a_label_keeps_its_number_where_others_are_absent(pack):
    train, val = items(6, labels=(1, 11)), items(3, 1, labels=(1, 11))
    data = pack(train, val)
    assert len(data.classes) == 12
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
        ((np.zeros((8, 8, 3)), 0), r"float64.*\n.*uint8 H×W×C"),
        ((noise(0), "ant"), "type str for its label"),
        ((noise(0), 1.0), "type float for its label"),
        ((noise(0), -1), "the label -1"),
        ((noise(0), 3), r"the label 3, but \.classes has only 3"),
        ((noise(0), 0, "path"), "tuple and length 3"),
        ({"photo": noise(0), "label": 0}, "keys photo, label"),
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


@pytest.mark.parametrize(
    "form",
    [
        lambda image, label: (np.asarray(image), np.int64(label)),
        lambda image, label: {"image": image, "label": label, "id": 7},
        lambda image, label: {"img": np.asarray(image), "fine_label": label},
    ],
)
def test_arrays_and_rows_give_what_pairs_give(form, pack):
    train, val = items(6), items(3, 1)
    found = pack(*([form(*item) for item in each] for each in (train, val)))
    assert found.identity == pack(train, val).identity


def having(some, **attributes):
    return type("Own", (list,), attributes)(some)


ANIMALS, NUMBERS = ["dog", "fox", "cat"], ["000", "001", "002"]


@pytest.mark.parametrize(
    ("attributes", "names"),
    [
        ({"classes": sorted(ANIMALS), "class_to_idx": {"cat": 2, "dog": 0, "fox": 1}}, ANIMALS),
        ({"classes": {2: "cat", 0: "dog", 1: "fox"}}, ANIMALS),
        ({"classes": {"cat": 2, "dog": 0, "fox": 1}}, ANIMALS),
        ({"features": {"label": SimpleNamespace(names=ANIMALS)}}, ANIMALS),
        ({"class_to_idx": {"dog": 0, "wolf": 0, "cat": 2}}, ["dog/wolf", "001", "cat"]),
        ({"classes": set(ANIMALS)}, NUMBERS),
        ({"classes": {"dog": "Hund", "fox": "Fuchs", "cat": "Katze"}}, NUMBERS),
        ({"classes": sorted(ANIMALS * 2)}, NUMBERS),
        ({"classes": ANIMALS, "target_transform": abs}, NUMBERS),
    ],
)
def test_a_class_has_its_right_name_or_its_number(attributes, names, pack):
    assert pack(having(items(6), **attributes), items(3, 1)).classes == names


def test_concatenated_sets_must_have_the_same_classes(pack):
    first, second = (having(items(3, seed), classes=ANIMALS) for seed in (0, 2))
    assert pack(ConcatDataset([first, second]), items(3, 1)).classes == ANIMALS
    with pytest.raises(UserError, match="different classes"):
        pack(ConcatDataset([first, Named(second)]), items(3, 1))


def test_a_validation_class_that_training_lacks_is_refused(pack):
    with pytest.raises(UserError, match="training lacks: 002"):
        pack(items(6, labels=(0, 1)), items(3, 1))


@pytest.mark.parametrize("key", [None, False])
def test_a_photograph_is_turned_upright_as_predict_turns_it(key, pack):
    train = items(3)
    train[0][0].getexif()[0x0112] = 6
    before = train[0][0].copy()
    seen = before if key is False else before.transpose(Image.Transpose.ROTATE_270)
    assert pack(train, items(3, 1), exif_rotation=key).train.read(0).tobytes() == seen.tobytes()
    assert train[0][0].tobytes() == before.tobytes()


def test_a_set_that_calls_itself_a_test_split_is_one(pack):
    assert pack(items(6), having(items(3, 1), split="test")).is_test_split
    assert not pack(items(6), having(items(3, 1), split="val")).is_test_split


def test_the_counts_of_the_generated_images_do_not_cut_a_given_set(configure_data):
    many = [(noise(n, 2, 2), n % 2) for n in range(600)]
    data = pack_datasets(many, None, configure_data(data="blended"), 2)
    assert len(data.train) + len(data.val) == 600
