"""The published classification sets that torchvision reads, and how their files are recognised."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple


class PublishedSet(NamedTuple):
    name: str  # of its class in torchvision.datasets
    folder: str  # where that class looks for its files, below the root that it is given
    files: str  # patterns for all that it needs there; a folder's ends in a slash
    train: str | None = "train"  # None: it has no splits
    val: str | None = "test"
    options: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    archive: str = ""  # one that serves in place of the files

    def find(self, root: Path) -> Path | None:
        """The folder with its files, or its archive. `root` may be at any level of `folder`."""
        parts = Path(self.folder).parts
        for folder in (root.joinpath(*parts[start:]) for start in range(len(parts) + 1)):
            if all(any(_matches(folder, pattern)) for pattern in self.files.split()):
                return folder
        archives = (root, root / self.archive)
        return next((e for e in archives if e.name == self.archive and e.is_file()), None)


def _matches(folder: Path, pattern: str) -> Iterator[bool]:
    return (each.is_dir() == pattern.endswith("/") for each in folder.glob(pattern.rstrip("/")))


_IDX = "train-images-idx3-ubyte* train-labels-idx1-ubyte* t10k-*-ubyte*"
_PLACES = "categories_places365.txt places365_*.txt"
PUBLISHED = [
    PublishedSet("Caltech101", "caltech101", "101_ObjectCategories/", None, None),
    PublishedSet("Caltech256", "caltech256", "256_ObjectCategories/", None, None),
    PublishedSet(
        "CIFAR10", "cifar-10-batches-py", "*_batch* batches.meta", archive="cifar-10-python.tar.gz"
    ),
    PublishedSet(
        "CIFAR100", "cifar-100-python", "train test meta", archive="cifar-100-python.tar.gz"
    ),
    PublishedSet("Country211", "", "country211/", val="valid"),
    PublishedSet("DTD", "dtd/dtd", "images/ labels/train1.txt", val="val"),
    PublishedSet("EMNIST", "EMNIST/raw", "emnist-*-ubyte*", options={"split": "balanced"}),
    PublishedSet("EuroSAT", "eurosat", "2750/", None, None),
    PublishedSet("FashionMNIST", "FashionMNIST/raw", _IDX),
    PublishedSet("FER2013", "fer2013", "fer2013.csv"),
    PublishedSet(
        "FGVCAircraft", "fgvc-aircraft-2013b/data", "images/ images_*_train.txt", val="val"
    ),
    PublishedSet("Flowers102", "flowers-102", "jpg/ imagelabels.mat setid.mat", val="val"),
    PublishedSet("Food101", "food-101", "images/ meta/train.json meta/test.json"),
    PublishedSet("GTSRB", "gtsrb", "GTSRB/Training/ GT-final_test.csv"),
    PublishedSet("KMNIST", "KMNIST/raw", _IDX),
    PublishedSet("MNIST", "MNIST/raw", _IDX),
    PublishedSet(
        "OxfordIIITPet", "oxford-iiit-pet", "images/ annotations/trainval.txt", "trainval"
    ),
    PublishedSet("PCAM", "pcam", "camelyonpatch_level_2_*.h5", val="val"),
    PublishedSet("Places365", "", f"{_PLACES} val_256/", "train-standard", "val", {"small": True}),
    PublishedSet("Places365", "", f"{_PLACES} val_large/", "train-standard", "val"),
    PublishedSet("QMNIST", "QMNIST/raw", "qmnist-*-images-* qmnist-*-labels-*"),
    PublishedSet("RenderedSST2", "", "rendered-sst2/", val="val"),
    PublishedSet("SEMEION", "", "semeion.data", None, None),
    PublishedSet("StanfordCars", "stanford_cars", "devkit/cars_meta.mat cars_*.mat cars_train/"),
    PublishedSet("STL10", "stl10_binary", "*_X.bin *_y.bin", archive="stl10_binary.tar.gz"),
    PublishedSet("SUN397", "SUN397", "ClassName.txt ?/", None, None),
    PublishedSet("SVHN", "", "*_32x32.mat"),
    PublishedSet("USPS", "", "usps*.bz2"),
]


def published_set(name: str, root: Path | None = None) -> PublishedSet | None:
    """In any letter case and with any hyphens. Of a set's variants, the one under `root` counts."""
    key = name.lower().replace("-", "").replace("_", "")
    named = [each for each in PUBLISHED if each.name.lower() == key]
    return min(named, key=lambda each: not (root and each.find(root)), default=None)


def advise_on_published(root: Path) -> str:
    """A further line for a refusal, if the root is evidently one of these sets."""
    for file, name in (("batches.meta.txt", "cifar10"), ("fine_label_names.txt", "cifar100")):
        if any(root.glob(file)) or any(root.glob(f"*/{file}")):
            return f"\nCIFAR's binary files are not read. data={name} without a root downloads it."
    names = dict.fromkeys(each.name for each in PUBLISHED if each.find(root))
    keys = " or ".join(f"data=torchvision data.name={name}" for name in names)
    return f"\nThis looks like a published set. Read it with {keys}." if names else ""
