"""Log a run to MLflow with a callback, and stop it once it is good enough.

    pip install mlflow
    python examples/mlflow_logging.py [KEY=VALUE ...]
    mlflow ui

For Weights & Biases, import `wandb` and change the two lines that are marked.
"""

import sys
from typing import Any

import mlflow

import alexnet


class Tracker(alexnet.Callback):
    def on_step_end(self, record: dict[str, Any]) -> None:
        self.log(record, "loss", "lr")

    def on_epoch_end(self, record: dict[str, Any]) -> bool:
        self.log(record, "top1_error", "top5_error")
        return record["top1_error"] < 5  # True stops the run, which can be resumed

    def log(self, record: dict[str, Any], *keys: str) -> None:
        values = {key: record[key] for key in keys}
        mlflow.log_metrics(values, step=record["step"])  # wandb.log(values, step=record["step"])


config = alexnet.configure("experiment=first", "parallel=split", *sys.argv[1:])
with mlflow.start_run():  # with wandb.init():
    metrics = alexnet.fit(config, callbacks=[Tracker()])
print(f"The top-1 error is {metrics['top1_error']:.1f}%.")
