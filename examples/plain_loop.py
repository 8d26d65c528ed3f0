"""Train AlexNet in ordinary PyTorch, with the paper's update rule and without `alexnet.fit`.

python examples/plain_loop.py [KEY=VALUE ...]
"""

import sys

import torch
import torch.nn.functional as F
from torchvision.transforms import v2

import alexnet
from alexnet.data.dataset import open_dataset

config = alexnet.configure("experiment=tiny", "recipe=paper", *sys.argv[1:])
recipe, side = config.recipe, config.model.crop_size
dataset = open_dataset(config.data, config.model.image_size)
keys = {key: value for key, value in config.model.to_dict().items() if key != "name"}
net = alexnet.build(config.model.name, dataset.classes, config.seed, **keys)
velocities = [torch.zeros_like(weight) for weight in net.parameters()]

# Section 4.1: random crops and their mirror images. The colour noise is left out here.
centre = v2.CenterCrop(side)
crop = v2.RandomCrop(side) if recipe.crops else centre
augment = v2.Compose([crop, v2.RandomHorizontalFlip(0.5 if recipe.mirrors else 0)])
mean = centre(dataset.statistics.mean)


def batch(images, indices, view):
    pixels = [view(torch.from_numpy(images.read(i)).permute(2, 0, 1)) for i in indices.tolist()]
    return torch.stack(pixels) - mean, torch.from_numpy(images.labels)[indices]


torch.manual_seed(config.seed)
for epoch in range(1, config.train.epochs + 1):
    net.train()
    for indices in torch.randperm(len(dataset.train)).split(config.train.batch_size):
        images, labels = batch(dataset.train, indices, augment)
        loss = F.cross_entropy(net(images), labels)
        gradients = torch.autograd.grad(loss, list(net.parameters()))
        with torch.no_grad():  # section 5
            for w, v, gradient in zip(net.parameters(), velocities, gradients, strict=True):
                v.copy_(recipe.momentum * v - recipe.lr * (recipe.weight_decay * w + gradient))
                w += v

    net.eval()
    misses = 0
    with torch.no_grad():
        for indices in torch.arange(len(dataset.val)).split(config.eval.batch_size):
            images, labels = batch(dataset.val, indices, centre)
            misses += (net(images).argmax(1) != labels).sum().item()
    error = 100 * misses / len(dataset.val)
    print(f"Epoch {epoch}: last loss {loss.item():.6f}, top-1 error {error:.1f}%")
