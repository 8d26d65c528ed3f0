import numpy as np
import pytest

from alexnet.errors import UserError
from tests.data.forms import contents

FEW = {"data": "synthetic", "train_per_class": 2, "val_per_class": 1}


def test_synthetic_images_are_distinct_and_the_same_every_time(open_data, tmp_path):
    first, second = open_data(**FEW), open_data(**FEW, cache_dir=tmp_path / "other")
    assert "synthetic" in first.description
    assert contents(first.train) == contents(second.train)
    assert len({pixels for *_, pixels in contents(first.train) + contents(first.val)}) == 30


def test_there_are_as_many_classes_as_imagenet_has(open_data):
    assert len(open_data(**FEW, classes=1000, size=4, training=False).classes) == 1000
    with pytest.raises(UserError, match="synthetic classes"):
        open_data(**FEW, classes=5000)


def test_mean_colour_does_not_tell_the_class(open_data):
    data = open_data(data="synthetic", train_per_class=32, val_per_class=16, size=48)
    train, val = (
        np.array([images.read(i).mean((0, 1)) for i in range(len(images))])
        for images in (data.train, data.val)
    )
    nearest = np.linalg.norm(val[:, None] - train, axis=2).argmin(1)
    assert (data.train.labels[nearest] == data.val.labels).mean() < 0.4


def test_repeats_lengthen_an_epoch_from_the_same_pack(open_data):
    once, thrice = open_data(**FEW), open_data(**FEW, repeats=3)
    assert thrice.folder == once.folder and thrice.identity != once.identity
    assert contents(thrice.train) == 3 * contents(once.train)
    assert contents(thrice.val) == contents(once.val)
    assert "3 times an epoch" in thrice.description


def test_a_blend_has_other_images_in_another_pack_and_the_same_labels(open_data):
    pure, blended = open_data(**FEW), open_data(**FEW, blend=0.65)
    assert pure.folder != blended.folder
    assert pure.identity != blended.identity
    np.testing.assert_array_equal(pure.train.labels, blended.train.labels)
    spread = [np.std([each.train.read(i) for i in range(20)]) for each in (pure, blended)]
    assert spread[1] < 0.9 * spread[0]  # a mean of two images varies less than one
