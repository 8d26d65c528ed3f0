"""Nets and other parts as users write them, for 16×16 images."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.support import OWN_NET, train_small


def small_net(norm=nn.Identity):
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, stride=2), norm(4), nn.Tanh(), nn.Conv2d(4, 6, 3, groups=2)),
        *(nn.ReLU(), nn.Flatten(), nn.Linear(6 * 5 * 5, 8), nn.ReLU(), nn.Linear(8, 10)),
    )
    net[0].weight.data /= 50
    return net.double()


def focal_loss(logits, labels):
    losses = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


def penalised(net, strength=0.01, loss=F.cross_entropy):
    return lambda *given: loss(*given) + strength * sum(p.abs().sum() for p in net.parameters())


def adamw(parameters):
    slow = {"params": [p for p in parameters if p.dim() == 1], "lr": 0.001, "weight_decay": 0}
    return torch.optim.AdamW([{"params": [p for p in parameters if p.dim() > 1]}, slow], lr=0.01)


class Clipping(torch.optim.SGD):
    def step(self):
        nn.utils.clip_grad_norm_([p for group in self.param_groups for p in group["params"]], 0.05)
        super().step()


def fade(images, step):
    return images.flip(2) / (1 + step)


def run(folder, *keys, **own):
    return train_small(folder, *OWN_NET, *keys, **{"model": small_net(), **own})
