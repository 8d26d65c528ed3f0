"""Make a finished CIFAR-10 run's net the one that `checkpoint=cifar10` names: `ship_net.py RUN`.

Then bring the figures in alexnet/trained/README.md and README.md up to date.
"""

import sys
from dataclasses import asdict

from alexnet import configure
from alexnet.inference.sharing import without_paths
from alexnet.runs.checkpoint import SHIPPED, Checkpoint

if __name__ == "__main__":
    run = Checkpoint.load(sys.argv[1])
    net = Checkpoint.of_weights(
        config={
            "model": run.config["model"],
            "data": asdict(configure("data=cifar10").data),
            "recipe": {"mirrors": run.mirrors},
        },
        classes=run.classes,
        data={"description": "CIFAR-10"},
        mean=run.mean,
        model=run.model,
        step=run.step,
        trained_on=run.trained_on,
    )
    without_paths(net).save(SHIPPED)
