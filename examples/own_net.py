"""Train a net of your own, with each of its two columns on a rank of its own.

python examples/own_net.py [KEY=VALUE ...]
"""

import sys

from torch import nn

import alexnet

net = nn.Sequential(
    nn.Conv2d(3, 16, 5, stride=2),
    nn.GroupNorm(2, 16),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, groups=2),  # two groups stay within their columns
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(32, 32, 3),  # one group crosses the columns
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(4),
    nn.Flatten(),
    nn.Dropout(0.5),
    nn.Linear(32 * 4 * 4, 10),
)
config = alexnet.configure("experiment=first", "parallel=split", *sys.argv[1:])
metrics = alexnet.fit(config, model=net)
print(f"The top-1 error is {metrics['top1_error']:.1f}%, and `net` holds the trained weights.")
