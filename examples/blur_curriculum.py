"""Start training on blurred images, and follow how much each column's filters care about colour.

    python examples/blur_curriculum.py [KEY=VALUE ...]

Section 6.1 of the paper found one column largely grey and the other coloured. To look for that,
use photographs, such as with `data=imagenette`.
"""

import sys
from pathlib import Path

from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

import alexnet
from alexnet.model.filters import colourfulness

BLURRED_STEPS = 50


def blur(images: Tensor, step: int) -> Tensor:
    """The blur's standard deviation falls from 3 pixels to none."""
    sigma = 3 * (1 - step / BLURRED_STEPS)
    return gaussian_blur(images, 13, sigma) if sigma > 0 else images


config = alexnet.configure("experiment=tiny", "run_dir=runs/blur", *sys.argv[1:])
config.train.keep_epochs = list(range(config.train.epochs + 1))
metrics = alexnet.fit(config, transform=blur)
print(f"The top-1 error is {metrics['top1_error']:.1f}%.")

print("The colour share is 0 for grey filters, and 0.67 for random ones.")
for epoch in config.train.keep_epochs:
    net = alexnet.load(Path(config.run_dir) / f"epoch-{epoch}.pt")
    shares = colourfulness(net.conv1.weight, config.model.columns)
    print(f"Epoch {epoch}:", *(f"{share:.2f}" for share in shares))
