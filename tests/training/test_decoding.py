import platform
from functools import partial

import pytest
import simplejpeg

from tests.commands.here import run_here
from tests.forks import launch_forks
from tests.support import SMALL, assert_same_run, train_small

ONE_EPOCH = "data.storage=jpeg", "precision=fp64", "train.epochs=1"


def counting_decodes(log, hosts, work, info):
    real = simplejpeg.decode_jpeg

    def decode(*arguments, **options):
        with log.open("a") as file:
            file.write(str(info.rank))
        return real(*arguments, **options)

    simplejpeg.decode_jpeg, platform.node = decode, lambda: info.rank % hosts
    return work(info)


@pytest.fixture
def decodes(tmp_path, monkeypatch):
    """Train as `single` and under a strategy. Return what each rank decoded, and the metrics."""

    def run(strategy, *keys, hosts=1):
        train_small(tmp_path / "single", *ONE_EPOCH, *(k for k in keys if "parallel." not in k))
        counted = partial(counting_decodes, log := tmp_path / "decodes", hosts)
        monkeypatch.setattr(
            "alexnet.jobs.execute.launch",
            lambda work, size, **_: launch_forks(partial(counted, work), size),
        )
        metrics = train_small(tmp_path / strategy, *ONE_EPOCH, *keys, f"parallel={strategy}")
        assert_same_run(tmp_path / strategy, tmp_path / "single", tolerance=1e-9)
        return [log.read_text().count(str(rank)) for rank in range(metrics["world_size"])], metrics

    return run


@pytest.mark.parametrize(
    ("strategy", "expected", "images_sent"),
    [("split", [55, 55], 8), ("hybrid", [55, 55], 0), ("pipeline", [110, 0], 0)],
)
def test_each_image_is_decoded_once(decodes, strategy, expected, images_sent):
    counts, metrics = decodes(strategy)  # of 80 training and 30 validation images
    assert counts == expected
    assert metrics["pixel_bytes_per_step"] == images_sent * 68 * 68 * 3


def test_columns_on_two_machines_send_no_images(decodes):
    counts, metrics = decodes("split", hosts=2)
    assert (counts, metrics["pixel_bytes_per_step"]) == ([110, 110], 0)


@pytest.mark.slow
def test_replicas_of_the_columns_share_rows_that_do_not_divide_evenly(decodes):
    counts, _ = decodes("split", "parallel.world_size=4", "train.batch_size=14", "recipe.mixup=0.2")
    assert len(set(counts)) == 1


def test_the_report_counts_the_images_apart(tmp_path, forked_ranks):
    keys = "data.storage=jpeg", "train.max_steps=3", "strategies=[single,split]", "run_dir=out"
    printed = " ".join(run_here(tmp_path, "compare", *SMALL, *keys).stdout.split())
    assert (
        "Apart from that, it sends the images that it has decoded: 0.11 MB under split" in printed
    )
    assert "MB of images sent per step" in (tmp_path / "out/comparison.csv").read_text()
    assert "ended while it warmed up" in printed and "fastest" not in printed
