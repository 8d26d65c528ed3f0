"""`alexnet.configure` and `alexnet.fit`, as a script or a notebook calls them."""

import shutil
import subprocess
import sys

import hydra
import pytest
import torch
from torch import nn

import alexnet
from alexnet.errors import UserError
from tests.conftest import ROOT
from tests.support import OWN_NET, SMALL, assert_same_run, read_checkpoint, train_small

PROGRAM = f"""
import os, sys, torch, alexnet
from torch import nn

print("the program starts")
squash = lambda x: (x / 50).tanh()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3 * 16 * 16, 10)

    def forward(self, x):
        return self.head(squash(x).flatten(1))

torch.manual_seed(int(os.environ.get("RANK", 0)))
net = Net().double()
metrics = alexnet.fit(alexnet.configure(*{[*SMALL, *OWN_NET]}, *sys.argv[1:]), model=net)
torch.save(net.state_dict(), f"weights{{os.environ.get('RANK', 0)}}.pt")
"""


def linear(outputs=10):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, outputs))


@pytest.mark.slow
def test_a_script_without_a_guard_a_notebook_and_torchrun_give_the_same_run(tmp_path):
    (tmp_path / "script.py").write_text(PROGRAM)
    starts = {
        "script": ["script.py"],
        "notebook": ["-c", PROGRAM],  # which has no file that a rank could import
        "torchrun": [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--nproc-per-node=2",
            "script.py",
        ],
    }
    for name, start in starts.items():
        command = [sys.executable, *start, "parallel=data", f"run_dir={name}"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert result.stdout.count("the program starts") == 1 + (name == "torchrun")
        assert "Run folder" in result.stderr and "Training with model=Net" in result.stderr
        assert_same_run(tmp_path / name, tmp_path / "script", tolerance=0)
        for weights in tmp_path.glob("weights*.pt"):
            torch.testing.assert_close(
                torch.load(weights), read_checkpoint(tmp_path / name)["model"]
            )
            weights.unlink()


def test_a_finished_run_hands_its_weights_to_the_net(tmp_path):
    trained, again = linear(), linear()
    for net in (trained, again):
        train_small(tmp_path, *OWN_NET, model=net)
    assert again[1].weight.equal(trained[1].weight) and not again[1].weight.equal(
        linear()[1].weight
    )
    with pytest.raises(UserError, match="model=net"):
        alexnet.load(tmp_path / "last.pt")


def test_a_built_net_gives_the_command_s_run(small_run, tmp_path):
    net = alexnet.load(small_run / "last.pt")
    keys = {key: each for key, each in net.config.to_dict().items() if key != "name"}
    train_small(tmp_path, model=alexnet.build("tiny", net.classes, **keys))
    assert_same_run(tmp_path, small_run, tolerance=0)
    torch.testing.assert_close(alexnet.load(tmp_path / "last.pt").state_dict(), net.state_dict())


@pytest.mark.parametrize("other", [None, nn.Sequential(nn.Tanh(), *linear())])
def test_another_net_does_not_resume_the_run(tmp_path, other):
    sizes = "model.image_size=76", "model.crop_size=68"
    net = nn.Sequential(nn.AdaptiveAvgPool2d(16), *linear())
    train_small(tmp_path, *sizes, "train.max_steps=1", model=net)
    with pytest.raises(UserError, match="the net: was"):
        train_small(tmp_path, *sizes, model=other and nn.Sequential(net[0], *other))


@pytest.mark.parametrize(
    ("keys", "own", "cause"),
    [
        ([], {"model": linear(3)}, "3 outputs, for 10 classes"),
        ([], {"model": linear(12)}, "12 outputs, for 10 classes"),
        (["model.crop_size=12"], {"model": linear()}, "Set model.crop_size"),
        ([], {"model": nn.Conv2d(3, 10, 1)}, "one tensor of logits"),
        ([], {"model": nn.Flatten()}, "no parameters"),
        ([], {"model": nn.LazyLinear(10)}, "lazy layers"),
        ([], {"model": nn.Linear}, "an instance"),
        ([], {"strategy": "split"}, "must be a Strategy"),
        (["train.init_from=a.pt"], {"model": linear()}, "its own weights"),
        ([], {}, "Use 67 or more"),
        (["parallel.link=1"], {}, "a single rank sends nothing"),
        (["train.epoks=3"], {}, "epoks"),
        (["train.epochs=many"], {}, "train.epochs"),
        (["parallel=diagonal"], {}, "pipeline"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, own, cause):
    with pytest.raises(UserError, match=cause):
        train_small(tmp_path, *OWN_NET, *keys, **own)


def test_configure_works_inside_a_hydra_app_and_takes_any_path():
    with hydra.initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        assert alexnet.configure("run_dir=runs/größe=(1)").run_dir == "runs/größe=(1)"
        assert hydra.compose("train").seed == 0


EDITS = {
    # A convolution more, a BatchNorm, and a conv4 that crosses the columns.
    "        self.conv5 = ": (
        "        self.conv4b = nn.Conv2d(width.conv4, width.conv4, 3, padding=1, groups=2)\n"
        "        self.after_conv4b = Block(activation=activation())\n"
        "        self.norm3 = nn.BatchNorm2d(width.conv3)\n"
        "        self.conv5 = "
    ),
    "self.conv5(x)": "self.conv5(self.after_conv4b(self.conv4b(x)))",
    "self.conv3(x)": "self.norm3(self.conv3(x))",
    ', groups=groups("conv4")': "",
}


@pytest.mark.slow
def test_an_edited_copy_of_alexnet_trains_under_split(tmp_path, run_command):
    for folder in ("alexnet", "conf"):
        shutil.copytree(ROOT / folder, tmp_path / folder)  # `python -m` looks here first
    source = tmp_path / "alexnet/model/network.py"
    text = source.read_text(encoding="utf-8")
    for old, new in EDITS.items():
        assert text.count(old) == 1
        text = text.replace(old, new)
    source.write_text(text, encoding="utf-8")

    run = [*SMALL, "precision=fp64", "train.max_steps=7"]
    for strategy in ("single", "split"):
        run_command("train", *run, f"parallel={strategy}", f"run_dir={strategy}", env={})
    assert_same_run(tmp_path / "split", tmp_path / "single", tolerance=1e-9)
    weights = read_checkpoint(tmp_path / "split")["model"]
    assert weights["conv4.weight"].shape[1] == 2 * weights["conv4b.weight"].shape[1]
    assert weights["norm3.running_mean"].any()
    shown = run_command("summary", "checkpoint=split/last.pt", env={}).stdout
    assert "conv4b" in shown and "norm3" in shown
