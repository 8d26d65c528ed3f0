"""The `alexnet` command, its help, and what every command refuses."""

import inspect
import os
import pty
import re
import shlex
import subprocess
import sys

import pytest

import alexnet
from alexnet.__main__ import COMMANDS
from alexnet.config import keys
from alexnet.errors import UserError
from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.support import SMALL, train_small


def test_the_commands_are_listed_without_importing_torch():
    command = [sys.executable, "-X", "importtime", "-m", "alexnet"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "alexnet" in imported and not {"torch", "hydra"} & imported
    modules = {
        path.stem for path in ROOT.glob("alexnet/*.py") if "cli.run(main" in path.read_text()
    }
    assert set(re.findall(r"^  (\w+) +[A-Z]", result.stdout, re.MULTILINE)) == modules


def test_the_version_and_an_unknown_command(tmp_path):
    assert run_here(tmp_path, "--version").stdout == f"alexnet {alexnet.__version__}\n"
    assert "trian is not one of" in run_here(tmp_path, "trian", succeeds=False).stderr


@pytest.mark.parametrize("name", alexnet.__all__)
def test_a_public_name_has_a_docstring_of_its_own(name):
    thing = getattr(alexnet, name)
    assert name in dir(alexnet) and thing.__doc__ and not thing.__doc__.startswith(f"{name}(")
    for member, method in vars(thing).items():
        assert member.startswith("_") or not inspect.isfunction(method) or method.__doc__, member


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_keys_that_the_command_takes(command, tmp_path):
    text = run_here(tmp_path, command, "--help").stdout
    _, examples, listed, *_ = text.split("\n\n")
    assert len(text.splitlines()) < 25 and len(examples.splitlines()) >= 2
    for line in examples.splitlines():
        program, named, *words = shlex.split(line)
        assert (program, named) == ("alexnet", command)
        keys.check(command, keys.compose(command, words))
    assert {line.split()[0] for line in listed.splitlines()} <= keys.known_keys(command)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train +epochs=3", "no key epochs. The nearest is train.epochs or recipe.epochs"),
        ("train epochs=3", "train.epochs"),
        ("train +lr=0.5", "The nearest is recipe.lr."),
        ("train ++train.batchsize=8", "The nearest is train.batch_size"),
        ("train experimnt=tiny", "The nearest is experiment."),
        ("prepare +train.root=a", "The nearest is data.root"),
        ("predict model=tiny", "predict has no key model"),
        ("predict +model=tiny", "predict has no key model"),
        ("evaluate +views=10", "The nearest is eval.views"),
        ("doctor +time=1", "The nearest is timeout"),
        ("train model.widths={fc9:8}", "no key model.widths.fc9"),
        ("train +data=folder", "without a +"),
        ("compare seeds=3", "'seeds=[A,B]'"),
        ("train epochs 3", "Write KEY=VALUE"),
        ("train train.epochs=many", "train.epochs"),
        ("train train=3", "train"),
        ("train model=", "model is empty"),
        ("train model=null", "model"),
        ("train data.classes=", "data.classes is empty"),
        ("train \"train.init_from=''\"", "train.init_from is empty"),
        ("train recipe.lr=inf", "recipe.lr=inf must be a finite"),
        ("train recipe.lr=Infinity", "must be a finite"),
        ("train model.input_std=[1,nan,1]", "model.input_std.1=nan must be a finite"),
        ("train recipe.weight_decay=1e40", "less than or equal"),
        ("train parallel.world_size=100000", "less than or equal to 1024"),
        ("prepare model.image_size=100000", "less than or equal"),
        ("summary classes=1000000000", "less than or equal"),
        ("doctor timeout=inf", "finite"),
        ("train run_dir=~no-such-user/run", "home folder"),
        ("train -m seed=0,1 +epochs=3", "train.epochs"),
        ("predict photo.jpg", "Give the image as images=photo.jpg"),
        ("compare ranks=[0,2]", "ranks.0=0 is refused"),
        ("compare links=[0]", "links.0=0 is refused"),
        # Settings that would have no effect
        ("train recipe=modern recipe.lr_drops=[5]", "recipe.schedule is cosine"),
        ("train parallel=split parallel.cut=conv2", "only parallel=pipeline"),
        ("train parallel.link=1", "a single rank"),
        ("train -m recipe=modern seed=0,1 recipe.bias_lr=0.1", "recipe.optimizer is adamw"),
        ("train experiment=cifar_quick ablation=no_dropout", "would change nothing"),
        ("train hydra.sweep.dir=a", "is for a sweep"),
        ("train hydra.run.dir=. run_dir=b", "given too"),
        ("compare parallel=split", "strategies takes its place"),
        ("compare seeds=[0,1] seed=2", "seeds takes its place"),
        ("compare parallel.cut=conv2", "only parallel=pipeline"),
        ("compare strategies=[single] links=[1,2]", "a single rank"),
        ("compare sweep=runs model=tiny", "trains nothing"),
        ("benchmark train.max_steps=3", "steps takes its place"),
    ],
)
def test_a_mistake_gets_a_short_refusal(tmp_path, words, message):
    said = run_here(tmp_path, *shlex.split(words), succeeds=False).stderr
    assert message in said and "HYDRA" not in said and "use +" not in said
    assert "-m" in words or (len(said.splitlines()) <= 3 and not list(tmp_path.iterdir()))


@pytest.mark.parametrize(
    ("idle", "remedy"),
    [
        ("recipe=modern recipe.bias_lr=0.1", "recipe.optimizer=sgd"),
        ("recipe=short recipe.lr_drops=[10,30]", "recipe.epochs=40"),
        ("recipe.warmup_epochs=2", "recipe.scale_lr=true"),
        ("recipe.plateau={patience:2}", "recipe.plateau.drops=1"),
        ("model=torchvision model.lrn_alpha=0.1", "model.normalisation=true"),
        ("parallel=data parallel.micro_batches=2", "parallel.name=pipeline"),
        ("ablation=no_masks model.dropout=0", "model.dropout=0.1"),
    ],
)
def test_a_key_is_refused_only_where_it_has_no_effect(idle, remedy):
    with pytest.raises(UserError, match=r"no effect|change nothing"):
        alexnet.configure(*idle.split())
    alexnet.configure(*idle.split(), remedy)


def test_a_key_that_another_refers_to_is_read():
    assert alexnet.configure("+base=0.5", "recipe.lr=${base}").recipe.lr == 0.5
    with pytest.raises(UserError, match="no key base"):
        alexnet.configure("+base=0.5")


def test_a_value_may_hold_keys_of_its_own():
    config = alexnet.configure("data=torchvision", "data.name=DTD", "data.options={partition:2}")
    assert config.data.options == {"partition": 2}


def test_a_preset_of_one_s_own_is_checked_too(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\nbatch_size: 8\n")
    words = "summary", "experiment=mine", f"--config-dir={tmp_path}"
    assert "train.batch_size" in run_here(tmp_path, *words, succeeds=False).stderr


def test_the_argument_of_torch_distributed_launch_is_passed_over(tmp_path):
    assert "fc8" in run_here(tmp_path, "--local-rank=0", "summary", "model=tiny").stdout


@pytest.mark.slow
def test_a_notebook_s_plotting_backend_is_not_inherited(small_run, tmp_path, run_command):
    run_command("compare", f"sweep=[{small_run}]", "output=out", env={"MPLBACKEND": "inline2"})
    assert (tmp_path / "out/sweep.png").exists()


SRUN = "JOB_ID=7 PROCID=0 LOCALID=0 STEP_NUM_TASKS=4 STEP_NODELIST=127.0.0.1 PTY_PORT=1"
ON_A_TERMINAL = """
import fcntl, termios
from alexnet.launch.environment import rank_from_environment
print(rank_from_environment().size)  # as a task of an srun within the shell
fcntl.ioctl(0, termios.TIOCSCTTY)
print(rank_from_environment())
"""


def test_what_is_typed_in_an_srun_shell_runs_alone():
    env = os.environ | dict(f"SLURM_{each}".split("=") for each in SRUN.split())
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        command = [sys.executable, "-c", ON_A_TERMINAL]
        shown = subprocess.check_output(command, stdin=terminal, env=env, start_new_session=True)
    assert shown.split() == [b"4", b"None"]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["evaluate", "checkpoint=RUN/last.pt", "run_dir=."], "metrics.json"),
        (["evaluate", "checkpoint=RUN/last.pt", "run_dir=."], "classes.csv"),
        (["visualize", "checkpoint=RUN/last.pt", "output=."], "features/conv2.png"),
        (["export", "checkpoint=RUN/last.pt", "output=."], "README.md"),
        (["export", "checkpoint=RUN/last.pt", "output=."], "alexnet.onnx"),
        (["features", "checkpoint=RUN/last.pt", "images=.", "output=a.npz"], "a.npz"),
        (["convert", "source=a.pth", "output=a.pt"], "a.pt"),
        (["compare", "sweep=[RUN]", "output=."], "sweep.csv"),
        (["compare", *SMALL, "run_dir=."], "curves.png"),
        (["benchmark", *SMALL, "output=."], "benchmark.md"),
    ],
)
def test_no_command_replaces_the_user_s_file(small_run, tmp_path, words, name):
    mine = tmp_path / name
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    words = [each.replace("RUN", str(small_run)) for each in words]
    assert f"{name} would be lost" in run_here(tmp_path, *words, succeeds=False).stderr
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_a_command_replaces_its_own_files_until_they_are_edited(small_run, tmp_path):
    words = "evaluate", f"checkpoint={small_run}/last.pt", "run_dir=."
    run_here(tmp_path, *words)
    run_here(tmp_path, *words, "eval.views=10")
    assert '"views": 10' in (tmp_path / "metrics.json").read_text()
    with (tmp_path / "classes.csv").open("a") as file:
        file.write("a note\n")
    assert "classes.csv would be lost" in run_here(tmp_path, *words, succeeds=False).stderr


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
def test_a_failed_append_names_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr("alexnet.training.reporting.logs._cut_after", lambda *_: None)
    (tmp_path / "steps.jsonl").symlink_to("/dev/full")
    with pytest.raises(UserError, match=r"Cannot write .*steps\.jsonl: No space"):
        train_small(tmp_path)
