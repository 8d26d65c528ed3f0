"""Where a config's images come from: a path, a download, a generator or the caller."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from alexnet.data import synthetic
from alexnet.data.config import LABEL_RULES, PART_KEYS, SUBSET_KEYS, DataConfig, whole_path
from alexnet.data.download import download, download_path
from alexnet.data.fingerprint import Fingerprint
from alexnet.data.published import advise_on_published, published_set
from alexnet.data.source import Source
from alexnet.data.sources.containers.listing import Listing, is_packed
from alexnet.data.sources.places import Purpose, Request
from alexnet.data.sources.plan import Plan, make_plan
from alexnet.data.sources.tables.class_maps import read_class_list
from alexnet.data.torchvision_sets import download_set, planned_set
from alexnet.errors import UserError, require

_CONTENT_KEYS = ("name", "storage", "holdout", "subset_seed", "exif_rotation", "max_pixels")


class Origin:
    def __init__(self, config: DataConfig, given: tuple[Source, str] | None = None) -> None:
        """`given` is a source that no key names, with a digest of its contents."""
        self._given, self._published = given, published_set(config.name)
        self.config = config = self._in_one_form(config)
        part = None if self._published else config.train or config.val
        self.downloads = bool((config.url or self._published) and not (config.root or part))
        self.root: Path | None = None
        if config.root:
            self.root = whole_path(config.root)
        elif part:
            path = Path(re.sub(r"[^/\\]*\*.*", "", part))
            self.root = path.parent if path.is_file() and not is_packed(path.name) else path
        elif self.downloads:
            self.root = download_path(config)
        require(
            self.root or given or config.name == "synthetic",
            f"data={config.name} needs data.root=FOLDER: where the images, or their archives, lie.",
        )
        self.roots = [str(self.root), os.path.realpath(self.root)] if self.root else []

    def _in_one_form(self, config: DataConfig) -> DataConfig:
        """So that the same images, asked for in other words, share a pack."""
        if isinstance(config.classes, str):
            config = replace(config, classes=read_class_list(config.classes, config.root))
        if isinstance(config.classes, list):
            config = replace(config, classes=sorted(set(config.classes)))
        if self._published:
            return replace(config, name=self._published.name)
        if config.name == "synthetic":
            return synthetic.with_default_counts(config)
        paths: dict[str, Any] = {key: str(whole_path(text)) for key, text in _paths(config).items()}
        return config if config.root else replace(config, **paths)

    @property
    def is_absent(self) -> bool:
        root = self.root  # an empty folder is a mount point without its disk
        return bool(root and (not root.exists() or (root.is_dir() and not any(root.iterdir()))))

    def fetch(self) -> None:
        if self.downloads and self._published:
            download_set(self._published, self.config)
        elif self.downloads:
            download(self.config)

    def settings(self) -> dict[str, Any]:
        """All that decides a pack's content, beside the source's files."""
        config = self.config
        settings = {key: getattr(config, key) for key in _CONTENT_KEYS + SUBSET_KEYS}
        if config.name == "synthetic":
            settings["generator"] = synthetic.VERSION
        if self._given:
            settings["contents"] = self._given[1]
        if self.downloads:
            settings["md5"] = config.md5
        # Only where they are set, so that packs from before these keys keep their names.
        later = (*PART_KEYS, "blend", "options")
        return settings | {key: getattr(config, key) for key in later if getattr(config, key)}

    def parts_in_the_current_folder(self) -> list[str]:
        """The resolved paths of the parts that would be others from another folder."""
        found = []
        for text in () if self._published else _paths(self.config).values():
            on_disk = re.sub(r"(\.(zip|tar|tgz|gz|bz2|xz))/.*", r"\1", text)
            in_root, here = (
                glob.glob(on_disk.replace("[", "[[]"), root_dir=start)  # noqa: PTH207 (or absolute)
                for start in (self.root, ".")
            )
            found += [os.path.realpath(on_disk)] if here and not in_root else []
        return found

    @contextmanager
    def planned(self, purpose: Purpose, fingerprint: Fingerprint) -> Iterator[Plan]:
        config = self.config
        if not self.root:
            yield Plan(self._given[0] if self._given else synthetic.synthetic_source(config))
        elif self._published:
            with planned_set(self.root, config, fingerprint, purpose == "training") as plan:
                yield plan
        else:
            request = Request(
                self.root.resolve(),
                purpose,
                imagenet=config.name == "imagenet",
                counts_classes=isinstance(config.classes, int),
                **{key: getattr(config, key) for key in PART_KEYS},
            )
            with closing(Listing(fingerprint, str(config.cache_folder))) as listing:
                with self.explaining(listing.warnings):
                    plan = make_plan(listing, request)
                yield plan

    @contextmanager
    def explaining(self, warnings: Callable[[], list[str]]) -> Iterator[None]:
        """Add to a refusal what was passed over before it, and any reader that knows the root."""
        try:
            yield
        except UserError as error:
            advice = advise_on_published(self.root) if self.root and not self._published else []
            error.args = ("\n".join([str(error), *warnings(), *advice]),)
            raise


def _paths(config: DataConfig) -> dict[str, str]:
    given = {key: getattr(config, key) for key in PART_KEYS}
    return {key: text for key, text in given.items() if text and text not in LABEL_RULES}
