"""The torchvision scripts that a user would write in place of our commands, for comparison.

    python scripts/plain_commands.py TASK PHOTOS WEIGHTS OUTPUT

PHOTOS holds class folders, and WEIGHTS is a state dict of torchvision's AlexNet.
"""

import os
import sys

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, random_split
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.models import alexnet

CORES = len(os.sched_getaffinity(0))
FINISH = T.Compose([T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
CENTRE = T.Compose([T.Resize(256), T.CenterCrop(224), FINISH])
RATES = (0.001, 0.002, 0.005, 0.01)


def batches(photos, transform, size=128):
    return DataLoader(ImageFolder(photos, transform), size, num_workers=CORES)


def load(weights):
    with torch.device("meta"):
        net = alexnet()
    net.load_state_dict(torch.load(weights), assign=True)
    return net.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def prepare(photos, weights, output):
    loader = batches(photos, T.Compose([T.Resize(256), T.CenterCrop(256), T.PILToTensor()]), 16)
    with open(output, "wb") as file:  # noqa: PTH123
        for pixels, _ in loader:
            pixels.numpy().tofile(file)


def evaluate(photos, weights, output):
    net = load(weights)
    print(sum((net(x).argmax(1) != y).sum() for x, y in batches(photos, CENTRE)))


def evaluate10(photos, weights, output):
    views = T.Compose([T.Resize(256), T.CenterCrop(256), FINISH, T.TenCrop(224), torch.stack])
    net, misses = load(weights), 0
    for x, y in batches(photos, views, 16):
        scores = net(x.flatten(0, 1)).softmax(1).unflatten(0, (-1, 10)).mean(1)
        misses += (scores.argmax(1) != y).sum()
    print(misses)


def predict(photos, weights, output):
    net = load(weights)
    for x, _ in batches(photos, CENTRE):
        print(*(each.tolist() for each in net(x).softmax(1).topk(5)))


def features(photos, weights, output):
    net = load(weights)
    net.classifier = net.classifier[:-1]
    np.savez(output, fc7=torch.cat([net(x) for x, _ in batches(photos, CENTRE)]))


def one_image(net, path):
    return net(CENTRE(Image.open(path).convert("RGB"))[None]).softmax(1).topk(5)


def sweep(photos, weights, output):
    """Two epochs of a net like `model=tiny` for each rate, with a validation and a save in each."""
    crops = T.Compose([T.Resize(112), T.RandomCrop(99), T.RandomHorizontalFlip(), FINISH])
    images = ImageFolder(photos, crops)
    train, val = (
        DataLoader(each, 16, shuffle=True, num_workers=CORES, persistent_workers=True)
        for each in random_split(images, [0.9, 0.1])
    )
    for rate in RATES:
        net = nn.Sequential(
            *(nn.Conv2d(3, 24, 11, 4), nn.ReLU(), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)),
            *(nn.Conv2d(24, 64, 5, 1, 2, groups=2), nn.ReLU(), nn.LocalResponseNorm(5)),
            *(nn.MaxPool2d(3, 2), nn.Conv2d(64, 96, 3, 1, 1), nn.ReLU()),
            *(nn.Conv2d(96, 96, 3, 1, 1, groups=2), nn.ReLU()),
            *(nn.Conv2d(96, 64, 3, 1, 1, groups=2), nn.ReLU(), nn.MaxPool2d(3, 2), nn.Flatten()),
            *(nn.Linear(256, 1024), nn.ReLU(), nn.Dropout(), nn.Linear(1024, 1024), nn.ReLU()),
            *(nn.Dropout(), nn.Linear(1024, len(images.classes))),
        ).to(memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(net.parameters(), rate, 0.9, weight_decay=5e-4, fused=True)
        for _ in range(2):
            for x, y in train:
                optimizer.zero_grad()
                F.cross_entropy(net.train()(x), y).backward()
                optimizer.step()
            with torch.no_grad():
                print(sum((net.eval()(x).argmax(1) != y).sum() for x, y in val))
            torch.save([net.state_dict(), optimizer.state_dict()], output)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
