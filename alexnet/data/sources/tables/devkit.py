"""The ILSVRC-2012 devkit: a label per line for the official validation images, and meta.mat."""

import io

from alexnet.data.sources.containers.tree import Document
from alexnet.data.sources.ground_truth import OFFICIAL_IMAGES, known_classes, official_name
from alexnet.data.sources.tables.class_maps import ClassMap, Line
from alexnet.data.sources.tables.columns import ABSENT, is_number_or_id
from alexnet.data.sources.tables.in_order import label_per_line
from alexnet.data.sources.tables.table import Table


def read_ground_truth(document: Document, official: dict[int, int]) -> Table | None:
    """`official` leads from the official numbers of the images that are here to their own."""
    table = Table.of_labels(document)
    for number, row in enumerate(label_per_line(document, OFFICIAL_IMAGES, is_number_or_id), 1):
        if known := known_classes().get(number):
            table.known.append((len(table.images), known, official_name(number)))
        if known or number in official:
            table.add_label(official.get(number, ABSENT), *row)
    return table if table.images else None


def read_meta(document: Document) -> ClassMap | None:
    """Its ids start at 1, and are not in sorted order."""
    if not document.name.lower().endswith(".mat"):
        return None
    from scipy.io import loadmat  # slow to import

    try:
        with document.open() as file:
            content = loadmat(io.BytesIO(file.read()), squeeze_me=True, variable_names=["synsets"])
        leaves = (each for each in content["synsets"] if each["num_children"] == 0)
        lines = [Line(int(each["ILSVRC2012_ID"]), str(each["WNID"]), "") for each in leaves]
    except Exception:  # some other MATLAB file; SciPy raises many kinds
        return None
    return ClassMap(document.path, lines)
