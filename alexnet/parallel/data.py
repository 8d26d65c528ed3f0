"""Every rank holds the whole net and takes its rows of the batch. DDP sums the gradients."""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.model.network import AlexNet
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.single import Single


class Data(Single):
    @staticmethod
    def check(size: int, model: ModelConfig, batch_size: int) -> None:
        require(
            batch_size >= size,
            f"train.batch_size={batch_size} is the global batch, and leaves some of {size} ranks "
            "without an image. Raise it, or use fewer ranks.",
        )

    def image_rows(self, batch_size: int) -> slice:
        return self.ranks.own(batch_size)

    def logit_rows(self, batch_size: int) -> slice:
        return self.ranks.own(batch_size)

    def over_batch(self, partial_sums: Tensor) -> Tensor:
        return self.ranks.sum(partial_sums)

    def wrap(self, net: AlexNet) -> nn.Module:
        if self.ranks.size == 1:
            return net
        # The ranks have drawn or loaded the same weights, so there is nothing to broadcast.
        wrapped = DistributedDataParallel(net, gradient_as_bucket_view=True, init_sync=False)
        wrapped.register_comm_hook(self.ranks, _sum_bucket)
        return wrapped


def _sum_bucket(ranks: Ranks, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """Sum where DDP would average, which would be wrong for ranks with unequal numbers of rows."""
    if bucket.is_last():  # nothing is left to compute, so the rest of the pass is waiting
        ranks.stopwatch.switch("communication")
    return ranks.start_sum(bucket.buffer())
