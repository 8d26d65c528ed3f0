"""Train on a PyTorch data set, with a loss and an optimizer of your own.

python examples/own_data.py [KEY=VALUE ...]
"""

import random
import sys

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor

import alexnet


class Polygons(torch.utils.data.Dataset):
    """Any data set of (image, label) will do, such as one of torchvision's."""

    classes = ("triangle", "square", "hexagon")

    def __init__(self, seeds: range) -> None:
        self.seeds = seeds

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        draws, label = random.Random(self.seeds[index]), index % 3
        image = Image.new("RGB", (76, 76))
        circle = draws.uniform(34, 42), draws.uniform(34, 42), draws.uniform(20, 30)
        angle, colour = draws.uniform(0, 360), tuple(draws.choices(range(128, 256), k=3))
        ImageDraw.Draw(image).regular_polygon(circle, (3, 4, 6)[label], angle, fill=colour)
        return image, label


def focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    losses = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - torch.exp(-losses)) ** 2 * losses).mean()


keys = "model=tiny", "model.image_size=76", "model.crop_size=67", "recipe=short", "train.epochs=20"
metrics = alexnet.fit(
    alexnet.configure(*keys, "train.batch_size=32", *sys.argv[1:]),
    data=(Polygons(range(600)), Polygons(range(600, 750))),
    loss=focal_loss,
    optimizer=lambda parameters: torch.optim.AdamW(parameters, lr=0.0003),
)
print(f"The top-1 error is {metrics['top1_error']:.1f}%.")
