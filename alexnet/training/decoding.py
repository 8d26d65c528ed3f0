"""A machine decodes each JPEG once, and with all of its cores, under every strategy."""

import platform
from dataclasses import replace
from math import ceil

import numpy as np
from torch import Tensor

from alexnet.data.loader import default_workers
from alexnet.data.packs.pack import Images
from alexnet.data.sampling import Crops
from alexnet.parallel.context import ParallelContext


class SharedDecoding:
    """Under `split`, the columns need the same images. Each decodes a part, and they swap them."""

    def __init__(
        self, images: Images, context: ParallelContext, workers: int | None, shares: bool = True
    ) -> None:
        """All ranks must call this together. `workers` is the key `data.workers`."""
        ranks, stages = context.same_images, context.stages
        shares = shares and images.storage == "jpeg" and stages.is_first
        is_one_machine = shares and len(set(ranks.all_gather_object(platform.node()))) == 1
        self.ranks = ranks if is_one_machine else ranks.within(None)
        # A pipeline's later stages load no images, and leave their cores to the first.
        self.workers = default_workers(images, stages.size) if workers is None else workers

    def own_part(self, crops: Crops) -> Crops:
        """All parts are equally long, so the last may repeat an image."""
        rows, size = len(crops.indices), self.part_size(len(crops.indices))
        own = (self.ranks.rank * size + np.arange(size)).clip(max=rows - 1)
        arrays = {key: each[own] for key, each in vars(crops).items() if key != "size"}
        return replace(crops, **arrays)

    def part_size(self, rows: int) -> int:
        return ceil(rows / self.ranks.size)

    def join(self, part: Tensor, rows: int) -> Tensor:
        """From the pixels of `own_part` to those of all its `rows`."""
        return self.ranks.share_input(part)[:rows]
