"""`python -m alexnet.benchmark`: the speed of each strategy, beside two baselines."""

from typing import Any

from omegaconf import DictConfig

from alexnet.config import cli, keys
from alexnet.config.runs import RunHooks
from alexnet.config.unused_keys import unused_keys
from alexnet.reports.benchmark.rounds import BenchmarkConfig, benchmark_cases, run_benchmark
from alexnet.reports.benchmark.table import describe_benchmark
from alexnet.runs.run_dirs import default_run_dir
from alexnet.system.files import outputs, require_own_files, write_json, write_text
from alexnet.training.config import RunConfig

FILES = ["benchmark.json", "benchmark.md"]
UNUSED_KEYS = {
    **dict.fromkeys(("parallel", "parallel.name"), "strategies takes its place"),
    "train.max_steps": "steps takes its place",
    **dict.fromkeys(
        ("train.init_from", "train.keep_epochs", "train.checkpoint_minutes", "train.profile"),
        "the benchmark only times steps, from new weights",
    ),
    "figure_format": "the benchmark draws nothing",
    "eval.views": "inference is timed on one view",
}


def main(raw: DictConfig) -> None:
    options, config = cli.structured(BenchmarkConfig, raw), cli.structured(RunConfig, raw)
    cases = benchmark_cases(config, options)
    keys.refuse_unused(cli.given(), unused_keys(*(each.config for each in cases)) | UNUSED_KEYS)
    output = cli.output_folder(options.output or config.run_dir or default_run_dir())

    def save(results: dict[str, Any]) -> None:
        with outputs(output, FILES) as drafts:
            write_json(drafts / "benchmark.json", results)
            write_text(drafts / "benchmark.md", describe_benchmark(results) + "\n")

    require_own_files(output, FILES)
    results = run_benchmark(config, options, cases, save)
    print(f"{describe_benchmark(results)}\n\nSaved in {output}")


HOOKS = RunHooks()

if __name__ == "__main__":
    cli.run(main, "benchmark", HOOKS)
