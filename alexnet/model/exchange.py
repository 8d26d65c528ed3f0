"""Section 3.2, training on multiple GPUs: the places where the columns meet."""

from torch import Tensor


class Exchange:
    """Fetches what a crossing layer needs from the parts of the net that are held elsewhere.

    This one holds the whole net, so there is nothing to fetch. The strategies override it.
    """

    conv_parts = 1  # this process holds 1 / conv_parts of each convolution's kernels
    fc_parts = 1  # and 1 / fc_parts of the units of fc6 and fc7

    def before_conv(self, maps: Tensor) -> Tensor:
        return maps

    def before_fc6(self, features: Tensor) -> Tensor:
        return features

    def before_fc7(self, units: Tensor) -> Tensor:
        return units

    def after_fc8(self, partial_logits: Tensor) -> Tensor:
        return partial_logits
