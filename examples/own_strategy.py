"""Describe a strategy of your own, and check that it computes the same run as one device.

python examples/own_strategy.py [KEY=VALUE ...]
"""

import sys

import alexnet

# The opposite of `hybrid`: each rank takes a column of the convolutions, and then half of the
# batch through whole fully connected layers.
columns_then_rows = alexnet.Strategy(
    "columns_then_rows",
    mesh={"rank": "columns"},
    conv=alexnet.Division(weights=["rank"]),
    fc=alexnet.Division(batch=["rank"]),
)

keys = "experiment=first", "precision=fp64", "train.epochs=5", *sys.argv[1:]
for name, strategy in {"single": None, "columns_then_rows": columns_then_rows}.items():
    metrics = alexnet.fit(alexnet.configure(*keys, f"run_dir=runs/{name}"), strategy=strategy)
    loss, sent = metrics["history"][-1]["loss"], metrics["bytes_sent_per_step"] / 1e6
    print(
        f"{name}: a validation loss of {loss:.8f}, top-1 error {metrics['top1_error']:.1f}%, "
        f"with {sent:.2f} MB sent per step"
    )
