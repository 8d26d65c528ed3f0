"""That the benchmark and the doctor measure the right things. No test here judges a speed."""

import json

import pytest
import torch

from alexnet import configure
from alexnet.launch.environment import RankInfo
from alexnet.model.nets import net_from_weights
from alexnet.model.tracing import trace_alexnet
from alexnet.reports.benchmark.baselines import StockAlexNet
from alexnet.reports.benchmark.rounds import BenchmarkConfig, benchmark_cases, run_benchmark
from alexnet.reports.benchmark.table import describe_benchmark
from alexnet.reports.benchmark.trial import Case, run_trial
from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.support import SMALL


def first_row(results):
    titles, _, first, *_ = (line.split("|") for line in describe_benchmark(results).splitlines())
    return dict(zip(map(str.strip, titles), map(str.strip, first), strict=True))


def test_the_stock_baseline_is_the_same_net_with_none_of_our_layers():
    model = configure(*SMALL, "model.dropout=0").model
    stock = StockAlexNet(model, list("abc")).double()
    ours = net_from_weights(model, "abc", stock.state_dict())
    torch.manual_seed(0)
    images = 70 * torch.randn(2, 3, 68, 68, dtype=torch.float64)
    torch.testing.assert_close(stock(images), ours(images))
    assert all(type(layer).__module__.startswith("torch.nn.") for layer in stock.children())


def test_a_step_is_four_gflop_per_image():
    flops = trace_alexnet(configure().model, 1000).training_flops()
    assert sum(flops.values()) == 3 * 2 * 724_406_816 - 2 * 105_415_200


def test_the_benchmark_writes_a_table_and_json(tmp_path, forked_ranks):
    quick = ["strategies=[single]", "routes=[dense_columns]", "baselines=[stock]", "rounds=1"]
    table = run_here(tmp_path, "benchmark", *SMALL, *quick, "output=out").stdout
    results = json.loads((tmp_path / "out" / "benchmark.json").read_text())
    ours, dense, stock = results["contenders"]
    assert "conv2" not in ours["routes"] and dense["routes"]["conv2"] == "dense columns"
    assert ours["flops_per_image"] == stock["flops_per_image"]
    assert f" {ours['training']['median'] / stock['training']['median']:.2f} " in table
    assert results["machine"]["versions"]["torch"] in table


def test_the_hours_include_validation_and_saving():
    results = json.loads((ROOT / "results/benchmark/baselines/benchmark.json").read_text())
    ours = results["contenders"][0]
    # An epoch then trains for 40 seconds, validates for 4, and saves for 2.
    ours["training"]["median"], ours["inference"]["median"] = 1_281_167 / 40, 50_000 / 4
    ours["saving_seconds"] = 2
    assert first_row(results)["90 ImageNet epochs, h"] == "1.15"


@pytest.mark.slow
def test_a_compiled_baseline_s_inference_is_compiled(monkeypatch):
    real, needed_gradients = torch.compile, []

    def backend(graph, _inputs):
        needed_gradients.append(torch.is_grad_enabled())
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda mode, disable: lambda f: real(f, backend=backend, disable=disable)
    )
    case = Case("compiled", configure(*SMALL), 10, "stock_compiled")
    assert run_trial(case, 1, 1, RankInfo())["saving_seconds"] > 0
    assert needed_gradients == [True, False]


@pytest.mark.slow
def test_the_benchmark_times_each_strategy_on_each_number_of_ranks(forked_ranks):
    options = BenchmarkConfig(["single", "pipeline"], [], None, 10, 1, 1, 1, None, ranks=[3, 4])
    config, reports = configure(*SMALL), []
    cases = benchmark_cases(config, options)
    results = run_benchmark(config, options, cases, lambda so_far: reports.append(dict(so_far)))
    assert [len(each["contenders"]) for each in reports] == [1, 2]
    assert [each["world_size"] for each in results["contenders"]] == [1, 4]
    assert results["contenders"][1]["bytes_sent_per_step"] > 0
    assert results["contenders"][1]["peak_memory_bytes"] > 0
    assert "tiny, pipeline ×4" in describe_benchmark(results)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU tests run the doctor there")
def test_the_doctor_goes_through_all_checks_and_names_a_remedy(tmp_path, run_command):
    (tmp_path / "file").touch()
    report = run_command("doctor", "data.cache_dir=file/cache", succeeds=False).stdout
    assert "2 ranks on cpu agree" in report
    assert "FAILED  Cache" in report and "Set data.cache_dir" in report
