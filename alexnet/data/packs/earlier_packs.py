"""The first release's readers checked no labels, so its packs are checked when they are named."""

from alexnet.data.classes import display_name, imagenet_classes
from alexnet.data.names import other_words, split_in
from alexnet.data.packs.pack import Pack
from alexnet.data.sources.imagenet import class_in_name, official_number
from alexnet.errors import require

_AGAIN = "Prepare it anew where its source is. The runs that it has served still resume."


def check_labels(pack: Pack) -> Pack:
    """Refuse what the pack itself shows to be wrong."""
    if pack.notes.version:
        return pack
    classes = pack.manifest.classes
    require(
        len(set(map(other_words, classes))) > 1 or not all(map(split_in, classes)),
        f"The pack {pack.folder} has splits for classes: {', '.join(classes[:3])}.\n{_AGAIN}",
    )
    for index, label in enumerate(pack.val.labels):
        truth, stated = class_in_name(file := pack.val.name(index)), classes[label]
        require(
            not official_number(file) or truth == stated or stated not in imagenet_classes(),
            f"The pack {pack.folder} has wrong labels: {file} is {display_name(truth or '')} "
            f"in every copy of ImageNet, and {display_name(stated)} there.\n{_AGAIN}",
        )
    return pack
