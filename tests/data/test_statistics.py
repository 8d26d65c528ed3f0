import numpy as np
import torch

from alexnet.data.packs import packing


def test_statistics_are_those_of_the_training_subset(open_data):
    data = open_data(data="synthetic", train_per_class=4, val_per_class=1)
    images = np.stack([data.train.read(i) for i in range(len(data.train))]).astype(float)
    found = data.statistics
    np.testing.assert_allclose(found.mean, images.mean(0).transpose(2, 0, 1), rtol=1e-6)
    components, scales = found.components.numpy(), found.scales.numpy()
    covariance = np.cov(images.reshape(-1, 3).T, bias=True)
    np.testing.assert_allclose(components.T * scales**2 @ components, covariance, atol=0.01)
    np.testing.assert_allclose(components @ components.T, np.eye(3), atol=1e-6)
    assert scales[0] > scales[1] > scales[2]
    assert (components.max(1) == np.abs(components).max(1)).all()


def test_statistics_do_not_depend_on_how_the_pack_was_built(folders, open_data, monkeypatch):
    first = open_data(folders).statistics
    monkeypatch.setattr(packing, "IMAGES_PER_TASK", 5)
    monkeypatch.setattr(packing, "usable_cores", lambda: 7)
    second = open_data(folders, storage="jpeg").statistics
    assert all(map(torch.equal, vars(first).values(), vars(second).values()))
