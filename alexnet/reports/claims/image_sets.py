"""The sets of images on which the claims are tested."""

import zlib
from dataclasses import dataclass

from alexnet.data.dataset import Dataset
from alexnet.data.seen import official_set
from alexnet.data.sources.imagenet import IMAGENET_COUNTS, class_in_name


@dataclass(frozen=True)
class ImageSet:
    title: str
    preset: str  # of `data`
    classes: int
    counts: tuple[int, int]  # of the training and the validation images
    credit: str
    ids_checksum: int | None = None  # the CRC-32 of its WordNet ids, sorted and joined by spaces
    is_downloaded: bool = False  # by its preset

    def matches(self, dataset: Dataset) -> bool:
        """CIFAR-10 is known by its pixels. Copies of the others differ in size, but keep names."""
        if self.ids_checksum is None:
            return all(official_set(dataset.pack, each) == "CIFAR10" for each in ("train", "val"))
        ids = [dataset.aliases.get(each, each) for each in dataset.classes]
        sample = (
            (images.name(n), ids[images.labels[n]])
            for images in (dataset.train, dataset.val)
            for n in range(0, len(images), len(images) // 1000 + 1)
        )
        return zlib.crc32(" ".join(sorted(ids)).encode()) == self.ids_checksum and all(
            name.startswith(its_id) or class_in_name(name) == its_id for name, its_id in sample
        )


IMAGE_SETS = {
    "cifar10": ImageSet(
        title="CIFAR-10",
        preset="cifar10",
        classes=10,
        counts=(50_000, 10_000),
        credit="CIFAR-10 is by Alex Krizhevsky (2009).",
        is_downloaded=True,
    ),
    "imagenette": ImageSet(
        title="Imagenette",
        preset="imagenette",
        classes=10,
        counts=(9_469, 3_925),
        credit="Imagenette is Jeremy Howard's choice of ten ImageNet classes (Deng et al., 2009).",
        ids_checksum=0xA753B5F7,
        is_downloaded=True,
    ),
    "mini_imagenet": ImageSet(
        title="mini-ImageNet",
        preset="folder",
        classes=100,
        counts=(50_000, 10_000),
        credit="mini-ImageNet has the 100 ImageNet classes of Vinyals et al. (2016), at 84×84. "
        "This gets a copy: git clone https://github.com/Deo0330/split_minidataset",
        ids_checksum=0x594E14D5,
    ),
    "imagenet": ImageSet(
        title="ImageNet",
        preset="imagenet",
        classes=1000,
        counts=(IMAGENET_COUNTS["train"], IMAGENET_COUNTS["val"]),
        credit="ImageNet is by Deng et al. (2009) and Russakovsky et al. (2015).",
        ids_checksum=0x7D9503EB,
    ),
}
