"""The full check behind `data.verify=true`: it reads every byte, and decodes nothing."""

import logging
import zlib
from contextlib import closing

from alexnet.console import progress
from alexnet.data.catalogue import Catalogue
from alexnet.data.decode import UnreadableImageError
from alexnet.data.pack import IMAGES, INDEX, Pack
from alexnet.data.packing import chain_crc
from alexnet.data.source import Entry, Source
from alexnet.data.threads import map_ahead
from alexnet.machine import usable_cores

logger = logging.getLogger(__name__)


def is_intact(pack: Pack) -> bool:
    logger.info(f"Verifying {pack.folder}.")
    for name, expected in ((INDEX, pack.manifest.index_crc), (IMAGES, pack.manifest.images_crc)):
        path, crc = pack.folder / name, 0
        with path.open("rb") as file, progress(name, path.stat().st_size >> 20, "MiB") as bar:
            while block := file.read(1 << 20):
                crc = zlib.crc32(block, crc)
                bar.advance(len(block) >> 20)
        if crc != expected:
            return False
    return True


def matches_source(pack: Pack, source: Source, catalogue: Catalogue) -> bool:
    total = 0
    with (
        closing(map_ahead(_crc, source.fetch(catalogue.entries()), usable_cores())) as crcs,
        progress("Verifying the source", len(catalogue)) as bar,
    ):
        for crc in crcs:
            total = chain_crc(crc, total)
            bar.advance()
    return total == pack.manifest.source_crc


def _crc(entry: Entry) -> int:
    try:
        return zlib.crc32(entry.read())
    except UnreadableImageError:
        return 0
