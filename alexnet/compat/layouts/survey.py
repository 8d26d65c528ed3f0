"""`alexnet.data.survey`, which is now `fingerprint` and `file_types`."""

from pathlib import Path

from alexnet.data import fingerprint
from alexnet.data.file_types import has_image_ending, is_image
from alexnet.data.file_types import is_ignored as is_litter
from alexnet.data.fingerprint import FileStats as Stamps
from alexnet.data.fingerprint import file_stat as stamp

__all__ = ["Stamps", "Survey", "has_image_ending", "is_image", "is_litter", "stamp", "unchanged"]


def unchanged(stamps: Stamps) -> bool:
    return fingerprint.unchanged(stamps)


class Survey(fingerprint.Fingerprint):
    @property
    def stamps(self) -> Stamps:
        return self.stats

    def children(self, folder: Path) -> list[Path]:
        return [Path(each.path) for each in self.scan(folder) if not is_litter(each.name)]

    def child(self, folder: Path, name: str) -> Path | None:
        """The entry with this lower-case name, in any letter case."""
        return next((each for each in self.children(folder) if each.name.lower() == name), None)
