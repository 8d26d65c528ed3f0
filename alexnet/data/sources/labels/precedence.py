"""Which sources label a split, and in which order. Each is checked against those before it."""

from alexnet.data.sources.cross_checks import DisagreementError
from alexnet.data.sources.label_source import LabelSource
from alexnet.data.sources.labels import caffe, file_names, folders, stored, tables, wordnet_ids
from alexnet.data.sources.split import Split
from alexnet.data.sources.tables.columns import ABSENT


def label(split: Split) -> None:
    """Fill in the split's `tables` and `labels`."""
    split.tables = list(tables.find_tables(split))
    if split.places.request.labels == "file_names":
        return split.labels.add(*file_names.read(split))
    try:  # even beside a table that data.labels names, the others tell what its numbers mean
        return _by_all_sources(split)
    except DisagreementError as error:
        if not split.has_named_table:
            raise
        difference = str(error).rpartition("\n")[0]
        split.listing.warn(f"{difference}\nThe labels are taken from data.labels.")
    split.vocabulary.learned.clear()
    split.clear_labels()
    return split.labels.add(*tables.read(split))


def _by_all_sources(split: Split) -> None:
    labels, own, ids = split.labels, stored.read(split), wordnet_ids.read(split)
    by_folder = [each for each in folders.read(split) if _are_classes(split, each, own, ids)]
    labels.add(*by_folder)
    if by_folder and split.places.request.labels == "folders":
        return

    stated = tables.read(split) + own
    worded = [each for each in stated if each.is_sure and each.table and not each.is_numbered]
    later = [each for each in stated if each.is_sure and each not in worded]
    labels.add(*worded)
    for names in ids:  # people sort ImageNet's files into classes of their own
        regrouped = [each for each in later if each.is_coarser_than(names) and not by_folder]
        for source in regrouped:
            source.known.clear()
        if by_folder or not (regrouped or (stated and split.vocabulary.is_the_users_own)):
            wordnet_ids.add(split, names, has_folders=bool(by_folder))
    labels.add(*later)
    for source in stated:
        if not source.is_sure and not _is_beside_the_point(split, source):
            labels.add(source)
    has_loose_images = any(each.contents.images for each in split.structure.above)
    if (labels.classes == ABSENT).all() and not has_loose_images:
        labels.add(*folders.read(split))  # a single one, for want of anything else


def _are_classes(
    split: Split, by_folder: LabelSource, own: list[LabelSource], ids: list[LabelSource]
) -> bool:
    if any(map(split.is_class, by_folder.values)):
        return True
    if len(split.structure.names) == 1 or split.places.request.labels == "folders":
        return len(split.structure.names) > 1
    if folders.are_only_shards(split, by_folder, own, ids) or caffe.overrules(split, by_folder):
        return False
    if not split.has_named_table:
        split.structure.check_they_are_classes()
    return True


def _is_beside_the_point(split: Split, source: LabelSource) -> bool:
    """Such as a photographer's name, for images that have their classes."""
    is_about_classes = not source.is_numbered and split.vocabulary.knows_any(source.values)
    return split.labels.overlaps(source) and not is_about_classes
