"""Section 3.5 and figure 2: the overall architecture."""

from collections.abc import Sequence

from torch import Tensor, nn

from alexnet.model.config import ModelConfig
from alexnet.model.layers import Block, Dropout, InputConv2d
from alexnet.model.normalisation import LocalResponseNorm, SpatialNorm


class AlexNet(nn.Module):
    """Maps mean-subtracted N×3×H×W images on the 0–255 scale to logits.

    The columns lie side by side along the channels, column 0 first. A layer that reads only its own
    column is a grouped convolution. `parallel=split` gives each column its own GPU (section 3.2).
    `after_conv1` holds the ReLU, the norms and the pool that follow conv1, and so on. The widths
    and the other numbers are in `conf/model/`.
    """

    def __init__(self, config: ModelConfig, classes: Sequence[str]) -> None:
        super().__init__()
        config.check_layers()
        self.config, self.classes = config, list(classes)
        width, groups = config.widths, config.groups
        activation = nn.ReLU if config.activation == "relu" else nn.Tanh  # section 3.1

        def pool() -> nn.Module:  # section 3.4
            return nn.MaxPool2d(config.pool_size, stride=2)

        def lrn() -> nn.Module | None:  # section 3.3
            columns = 1 if config.lrn_across_columns else config.columns
            norm = LocalResponseNorm(config.lrn_alpha, columns, config.lrn_k, config.lrn_size)
            return norm if config.normalisation else None

        def dropout() -> nn.Module:  # section 4.2
            return Dropout(config.dropout, config.inverted_dropout)

        def batch_norm(channels: int) -> Block:  # from 2015, in place of section 3.3
            return Block(batch_norm=nn.BatchNorm2d(channels), activation=activation(), pool=pool())

        self.conv1 = InputConv2d(config)
        if config.batch_norm:
            self.after_conv1 = batch_norm(width.conv1)
        elif config.conv1_activation_last:  # as in the authors' code; the paper has the ReLU first
            self.after_conv1 = Block(lrn=lrn(), pool=pool(), activation=activation())
        else:
            self.after_conv1 = Block(activation=activation(), lrn=lrn(), pool=pool())
        self.conv2 = nn.Conv2d(width.conv1, width.conv2, 5, padding=2, groups=groups("conv2"))
        if config.batch_norm:
            self.after_conv2 = batch_norm(width.conv2)
        else:
            has_spatial_norm = config.normalisation and config.spatial_alpha
            spatial = SpatialNorm(config.spatial_alpha) if has_spatial_norm else None
            self.after_conv2 = Block(
                activation=activation(), lrn=lrn(), spatial=spatial, pool=pool()
            )
        self.conv3 = nn.Conv2d(width.conv2, width.conv3, 3, padding=1, groups=groups("conv3"))
        self.after_conv3 = Block(activation=activation())
        self.conv4 = nn.Conv2d(width.conv3, width.conv4, 3, padding=1, groups=groups("conv4"))
        self.after_conv4 = Block(activation=activation())
        self.conv5 = nn.Conv2d(width.conv4, width.conv5, 3, padding=1, groups=groups("conv5"))
        self.after_conv5 = Block(activation=activation(), pool=pool())
        # The paper's section 6 adds a sixth convolution to one of its nets.
        self.conv6 = nn.Conv2d(width.conv5, width.conv6, 3, padding=1) if width.conv6 else None
        if width.conv6:
            self.after_conv6 = Block(activation=activation())
        self.flatten = nn.Flatten()
        self.fc6 = nn.Linear((width.conv6 or width.conv5) * config.final_side**2, width.fc6)
        self.after_fc6, self.dropout6 = activation(), dropout()
        self.fc7 = nn.Linear(width.fc6, width.fc7)
        self.after_fc7, self.dropout7 = activation(), dropout()
        self.fc8 = nn.Linear(width.fc7, len(classes))

    def forward(self, images: Tensor) -> Tensor:
        """The logits of a batch of mean-subtracted images."""
        logits: Tensor = self.fc8(self.dropout7(self.embed(images)))
        return logits

    def embed(self, images: Tensor) -> Tensor:
        """The activations of the last hidden layer, fc7, before its dropout."""
        x = self.after_conv1(self.conv1(images))
        x = self.after_conv2(self.conv2(x))
        x = self.after_conv3(self.conv3(x))
        x = self.after_conv4(self.conv4(x))
        x = self.after_conv5(self.conv5(x))
        if self.conv6 is not None:
            x = self.after_conv6(self.conv6(x))
        x = self.dropout6(self.after_fc6(self.fc6(self.flatten(x))))
        units: Tensor = self.after_fc7(self.fc7(x))
        return units
