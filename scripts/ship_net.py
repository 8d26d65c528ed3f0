"""Make a finished run's net the one that `checkpoint=NAME` names: `ship_net.py NAME RUN`.

Then bring the figures in alexnet/trained/README.md and README.md up to date.
"""

import sys
from dataclasses import asdict

from alexnet import configure
from alexnet.inference.sharing import without_paths
from alexnet.reports.claims.image_sets import IMAGE_SETS
from alexnet.runs.checkpoint import SHIPPED, Checkpoint

if __name__ == "__main__":
    name, run = sys.argv[1], Checkpoint.load(sys.argv[2])
    images = IMAGE_SETS[name]
    net = Checkpoint.of_weights(
        config={
            "model": run.config["model"],
            "data": asdict(configure(f"data={images.preset}").data),
            "recipe": {"mirrors": run.mirrors},
        },
        classes=run.classes,
        data={"description": images.title},
        mean=run.mean,
        model=run.model,
        step=run.step,
        trained_on=run.trained_on,
    )
    without_paths(net).save(SHIPPED[name])
