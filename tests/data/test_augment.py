import numpy as np
import pytest
import torch

from alexnet import configure
from alexnet.data.augment import colour_offsets
from alexnet.data.dataset import open_dataset
from alexnet.data.sampling import Sampler
from alexnet.data.statistics import Statistics
from alexnet.jobs.ranks import plan_run
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.context import ParallelContext
from alexnet.training.trainer import Trainer
from tests.support import SMALL


def test_an_epoch_shows_each_image_at_most_once_in_a_new_order():
    sampler = Sampler(0, 103, 10, 8, 6, crops=True, mirrors=True)
    first, second = (np.concatenate([sampler.indices(s + i) for i in range(10)]) for s in (0, 10))
    assert len(set(first)) == len(set(second)) == 100
    assert (first != second).any()


def test_crops_reach_every_position_and_half_are_mirrored():
    crops = Sampler(0, 4000, 4000, 256, 224, crops=True, mirrors=True).request(0, slice(None))
    assert set(crops.top) == set(crops.left) == set(range(33))
    assert crops.mirror.mean() == pytest.approx(0.5, abs=0.03)
    plain = Sampler(0, 40, 40, 256, 224, crops=False, mirrors=False).request(0, slice(None))
    assert (set(plain.top), set(plain.left), set(plain.mirror)) == ({16}, {16}, {False})


def test_colour_noise_has_a_tenth_of_each_component_s_deviation():
    components = torch.tensor([[0.0, 0.6, 0.8], [1.0, 0.0, 0.0], [0.0, 0.8, -0.6]])
    statistics = Statistics(torch.zeros(3, 1, 1), components, torch.tensor([121.8, 37.1, 19.7]))
    along = colour_offsets(statistics, 0.1, 0, 0, 20_000) @ components.double().T
    assert along.std(0).tolist() == pytest.approx([12.18, 3.71, 1.97], rel=0.02)


@pytest.mark.parametrize(
    ("recipe", "step", "noise", "divisor"),
    [("original", 0, 1, 1.1), ("original", 20, 0, 1), ("paper", 20, 1, 1)],
)
def test_a_training_image_is_built_as_the_recipe_says(recipe, step, noise, divisor):
    config, cpu = configure(*SMALL, f"recipe={recipe}", "precision=fp64"), torch.device("cpu")
    dataset = open_dataset(config.data, 76)
    context = ParallelContext(plan_run(config, None, classes=10), Ranks(cpu))
    statistics, loader = dataset.statistics, Trainer(config, dataset, context).loader
    (batch,) = map(loader.unpack, loader.buffers(range(step, step + 1)))
    crops = Sampler(0, 80, 16, 76, 68, crops=True, mirrors=True).request(step, slice(None))
    offsets = colour_offsets(statistics, 0.1, 0, step, 16)
    for row, (index, top, left) in enumerate(
        zip(crops.indices, crops.top, crops.left, strict=True)
    ):
        crop = torch.tensor(dataset.train.read(index))[top : top + 68, left : left + 68].double()
        crop = (crop.flip(1) if crops.mirror[row] else crop) + noise * offsets[row]
        expected = (crop.permute(2, 0, 1) - statistics.mean[:, 4:72, 4:72]) / divisor
        torch.testing.assert_close(batch.images[row], expected)
        assert batch.labels[row] == dataset.train.labels[index]
    assert torch.cat(batch.dropout_masks).double().mean() == pytest.approx(0.5, abs=0.06)
    assert not batch.dropout_masks[0].equal(batch.dropout_masks[1])
