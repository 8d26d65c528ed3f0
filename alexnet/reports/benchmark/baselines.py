"""What people would train otherwise."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.kernels.cpu import quick_products
from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import initial_weights
from alexnet.model.precision import Precision
from alexnet.training.recipe import RecipeConfig


class StockAlexNet(nn.Module):
    """The `original` net from stock layers."""

    def __init__(self, config: ModelConfig, classes: list[str]) -> None:
        super().__init__()
        self.config = config
        width, groups = config.widths, config.groups
        self.conv1 = nn.Conv2d(3, width.conv1, 11, stride=4)
        self.conv2 = nn.Conv2d(width.conv1, width.conv2, 5, padding=2, groups=groups("conv2"))
        self.conv3 = nn.Conv2d(width.conv2, width.conv3, 3, padding=1, groups=groups("conv3"))
        self.conv4 = nn.Conv2d(width.conv3, width.conv4, 3, padding=1, groups=groups("conv4"))
        self.conv5 = nn.Conv2d(width.conv4, width.conv5, 3, padding=1, groups=groups("conv5"))
        self.fc6 = nn.Linear(width.conv5 * config.final_side**2, width.fc6)
        self.fc7 = nn.Linear(width.fc6, width.fc7)
        self.fc8 = nn.Linear(width.fc7, len(classes))
        self.load_state_dict(initial_weights(config, classes, 0), assign=True)
        # The stock layer divides its alpha by the size of the window.
        self.lrn = nn.LocalResponseNorm(5, alpha=5 * config.lrn_alpha, beta=0.75, k=2)
        self.pool = nn.MaxPool2d(3, 2)
        self.dropout = nn.Dropout(config.dropout)

    @staticmethod
    def can_build(config: ModelConfig) -> bool:
        switches = config.conv1_activation_last, config.normalisation, config.overlapping_pooling
        same_layers = (
            config.activation == "relu" and config.spatial_alpha and not config.widths.conv6
        )
        return (
            all(switches) and bool(same_layers) and not (config.relative_keys or config.batch_norm)
        )

    def forward(self, x: Tensor) -> Tensor:
        config = self.config
        x = self.conv1(F.pad(x, (0, config.overhang, 0, config.overhang)))
        x = self.pool(self.lrn_by_column(x)).relu()
        x = self.lrn_by_column(self.conv2(x).relu())
        x = x / (1 + 25 * config.spatial_alpha * F.avg_pool2d(x * x, 5, 1, 2)) ** 0.75
        x = self.conv3(self.pool(x)).relu()
        x = self.conv5(self.conv4(x).relu()).relu()
        x = self.dropout(self.fc6(self.pool(x).flatten(1)).relu())
        logits: Tensor = self.fc8(self.dropout(self.fc7(x).relu()))
        return logits

    def lrn_by_column(self, x: Tensor) -> Tensor:
        return torch.cat([self.lrn(each) for each in x.chunk(self.config.columns, 1)], 1)


def torchvision_alexnet(classes: list[str]) -> nn.Module:
    """Another network: one column, other widths and no normalisation."""
    from torchvision.models import alexnet

    net: nn.Module = alexnet(num_classes=len(classes))
    with torch.no_grad():
        next(net.parameters()).div_(58)  # it expects pixels divided by their standard deviation
    return net


def stock_step(
    net: nn.Module, recipe: RecipeConfig, precision: Precision, compiled: bool
) -> Callable[[Tensor, Tensor], Tensor]:
    """A step from images and labels, with channels-last tensors and the fused optimizer."""
    torch.backends.cudnn.allow_tf32 = True  # PyTorch's default
    net.to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(
        net.parameters(),
        recipe.lr / 10,
        recipe.momentum,
        weight_decay=recipe.weight_decay,
        fused=True,
    )

    @torch.compile(mode="reduce-overhead", disable=not compiled)
    def compute_loss(images: Tensor, labels: Tensor) -> Tensor:
        with precision.autocast():
            return F.cross_entropy(net(images), labels)

    @quick_products()
    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimiser.zero_grad()
        loss = compute_loss(images, labels)
        loss.backward()
        optimiser.step()
        return loss

    return step


def stock_inference(
    net: nn.Module, precision: Precision, compiled: bool
) -> Callable[[Tensor], Tensor]:
    """From images to logits, with the same measures for speed as `stock_step`."""

    @torch.compile(mode="reduce-overhead", disable=not compiled)
    def compute_logits(images: Tensor) -> Tensor:
        with precision.autocast():
            logits: Tensor = net(images)
        return logits

    return quick_products()(compute_logits)
