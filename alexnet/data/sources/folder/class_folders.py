"""Which folders are the classes, and the signs that they may be something else."""

import glob
import re
from collections import Counter, defaultdict
from typing import NoReturn
from urllib.parse import unquote

from alexnet.data import names
from alexnet.data.classes import composed, display_name, display_some, wordnet_id_in
from alexnet.data.sources.folder.splits import Split
from alexnet.data.sources.folder.tree import Files, pattern_for, setting
from alexnet.data.sources.source import Entry
from alexnet.errors import UserError

# What people and their programs keep beside their classes.
_WORKING_NAME = re.compile(
    r"(thumb(nail)?s|outputs?|results|runs|checkpoints|te?mp|cache|backup|un(labell?ed|sorted)"
    r"|docs|figures|figs|assets|screenshots|val|validation|test|testing)"
    r"([-_ ](old|new|copy|images|data|set))?",
    re.I,
)
# Folders such as `day 1` and `2024-05-01` only say when or from where a class's images were taken.
_OCCASION = re.compile(
    r"(day|week|session|take|shoot|run|video|clip|scene|cam(era)?|site|subject|patient)[-_. ]?\d+"
    r"|\d{4}[-_.\d]*",
    re.I,
)
_DERIVED = re.compile(
    r"(mask|seg(mentation|mented)?|trimap|gt|(ground)?truth|annotation|label|depth|thumb(nail)?)s?"
)
_ALTERED = re.compile("aug|flip|rot|mirror|crop|nois", re.I)
_LAST_WORD = re.compile(r"[-_. ]+(?!copy$)[a-z][a-z0-9]*$|(?-i:(?<=\d)[A-Z][A-Za-z]+$)", re.I)


class ClassFolders:
    """The classes are the first folders in which a split's paths differ, but for mere parts."""

    def __init__(self, split: Split, as_they_are: bool) -> None:
        self._split, top_folders = split, set(split.top_folders)
        # For each folder of images: the folders that lead to it, from its class on.
        self._chains: dict[str, list[str]] = {}
        for folder in dict.fromkeys(each.folder for each in split.images):
            chain = [folder]
            while chain[0] and chain[0] not in top_folders:
                chain.insert(0, chain[0].rpartition("/")[0])
            self._chains[folder] = _without_parts(chain[1:], as_they_are)
        parents = {top.rpartition("/")[0] for top in top_folders}
        is_flat = not any(self._chains.values())
        if is_flat and len(parents) > 1 and not any(names.is_part(_name(e)) for e in parents):
            self._chains = {
                each: [_parent_of_top(each, top_folders)] for each in self._chains
            }  # cat/train
        while self._has_a_wrapper():
            self._chains = {folder: chain[1:] for folder, chain in self._chains.items()}
        self.by_folder = {k: _name(chain[0]) if chain else "" for k, chain in self._chains.items()}
        self.names = set(self.by_folder.values()) - {""}
        self.paths = {chain[0]: _name(chain[0]) for chain in self._chains.values() if chain}

    def _has_a_wrapper(self) -> bool:
        chains = [each for each in self._chains.values() if each]
        firsts = {_name(each[0]) for each in chains}
        is_one = len(firsts) == 1 and not wordnet_id_in(firsts.pop())
        return is_one and any(len(each) > 1 for each in chains)

    def check_they_are_classes(self, files: Files, key: str, certain: set[str]) -> None:
        """`certain` are classes of the other split too, and `key` is this split's."""
        self._check_the_level(files, key, certain)
        illustrations = self._shown_in_documents(files)
        by_words = {tuple(names.words(name)): name for name in self.names}
        for path, name in self.paths.items():
            said = names.words(name)
            plain = tuple(word for word in said if not _DERIVED.fullmatch(word))
            if _WORKING_NAME.fullmatch(name) and name not in certain:
                _refuse(f"{path} may be a class, or a folder of other images", files, path)
            if path in illustrations and name not in certain:
                _refuse(f"{path} may be a class, or the pictures of a document", files, path)
            if len(plain) < len(said) and plain in by_words:
                _refuse(f"{path} may be a class, or masks of {by_words[plain]}", files, path)

    def _shown_in_documents(self, files: Files) -> set[str]:
        """The class folders that hold only images which a README or the like shows."""
        pages = (each for each in files.documents if each.name.lower().endswith((".md", ".rst")))
        text = unquote(" ".join(each.read().decode(errors="replace") for each in pages))
        shown = set(self.paths) if text else set()
        for image in self._split.images:
            for path in shown.intersection(self._chains[image.folder][:1]):
                shown -= set() if f"{_name(image.folder)}/{image.name}" in text else {path}
        return shown

    def check_none_is_empty(self, files: Files) -> None:
        """Losing a class would shift the labels."""
        parents = {path.rpartition("/")[0] for path in self.paths}
        for path in files.empty_folders:
            name = _name(path)
            is_other = name in self.names or _WORKING_NAME.fullmatch(name) or names.is_part(name)
            if path.rpartition("/")[0] in parents and not is_other:
                raise UserError(
                    f"The class {display_name(name)} is empty: {path} holds no images.\n"
                    f"Add some, or leave it out with {files.excluding_paths([path])}."
                )

    def check_for_derived_images(self, files: Files, holds_out: bool) -> None:
        """Masks are no photographs, and an altered copy must not validate its original."""
        by_class = defaultdict(list)
        for image in self._split.images:
            by_class[self.by_folder[image.folder]].append(image)
        masks, copies = dict[Entry, str](), dict[Entry, str]()
        for images in by_class.values():
            self._find_derived(images, masks, copies)
        if not holds_out:  # copies in a given split do no harm, but x.png may be x.jpg's mask
            copies = {k: each for k, each in copies.items() if re.fullmatch(r"\*\.\w+", each)}
        are_systematic = 3 * len(copies) > len(self._split.images)
        if found := masks or (copies if are_systematic else {}):
            raise UserError(
                f"{len(found):,} images seem to be masks or altered copies of others, such as "
                f"{next(iter(found)).path}.\nLeave them out with "
                f"{files.excluding(*found.values())}. If they are photographs of their own, add "
                "data.labels=folders."
            )

    def _find_derived(
        self, images: list[Entry], masks: dict[Entry, str], copies: dict[Entry, str]
    ) -> None:
        """Each goes with a pattern that leaves it out."""
        marked = {}
        for folder in {each.folder for each in images}:
            inner = map(_name, self._chains[folder][1:])
            marked[folder] = next(filter(_mentions_masks, inner), "")
        stems = {names.stem(each.name): each for each in images if not marked[each.folder]}
        numbers = {_digits(each) for each in stems if not _mentions_masks(each)} - {()}
        is_about_masks = _mentions_masks(self.by_folder[images[0].folder])
        for image in images if stems else ():
            stem = names.stem(image.name)
            head, (prefix, _, tail) = _LAST_WORD.sub("", stem), stem.partition("_")
            if marked[image.folder]:
                masks[image] = f"*/{glob.escape(marked[image.folder])}"
            elif head != stem and head in stems:
                added = stem.removeprefix(head)
                (masks if _mentions_masks(added) else copies)[image] = f"*{added}.*"
            elif _mentions_masks(stem) and _digits(stem) in numbers and not is_about_masks:
                word = next(filter(_mentions_masks, re.findall("[A-Za-z]+", stem)))
                masks[image] = f"*{word}*.*"  # such as mask_1.png beside img_1.png
            elif (
                tail in stems
                and prefix.isalpha()
                and (_ALTERED.match(prefix) or not tail.isdigit())
            ):
                copies[image] = f"{prefix}_*"
            elif (twin := stems[stem]) is not image and twin.folder == image.folder:
                copies[twin] = f"*{twin.name.removeprefix(stem)}"

    def _check_the_level(self, files: Files, key: str, certain: set[str]) -> None:
        sizes = Counter(each.folder for each in self._split.images)
        deeper = {k: chain[1] for k, chain in self._chains.items() if len(chain) > 1}
        inner = set(map(_name, deeper.values()))
        for path in deeper.values():
            if _name(path) in self.names and len(self.names & inner) > 1:
                outer = path.rpartition("/")[0]
                raise UserError(
                    f"{outer} lies among the classes, and holds those classes again.\nIf it is the "
                    f"validation split, add {setting('val', outer)}. Leave it out with "
                    f"{files.excluding_paths([outer])}, or take it for a class with "
                    "data.labels=folders."
                )
        inner = {each for each in inner if not _mentions_masks(each)}
        are_most = 2 * sum(sizes[folder] for folder in deeper) >= sizes.total()
        has_a_group = self.names - {self.by_folder[each] for each in sizes if each not in deeper}
        only_count = all(map(_OCCASION.fullmatch, inner))
        are_known = all(map(wordnet_id_in, self.names))
        divide_a_class = len(set(deeper.values())) > len({self._chains[e][0] for e in deeper})
        is_in_doubt = (are_most or has_a_group) and (divide_a_class or inner & certain)
        if is_in_doubt and len(inner) > 1 and not (only_count or are_known):
            pattern = pattern_for(each.rpartition("/")[0] for each in deeper.values())
            raise UserError(
                f"The classes could be {display_some(self.names, 3)}, or the folders inside them: "
                f"{display_some(inner, 3)}.\nFor the outer ones, add data.labels=folders. For the "
                f"inner ones, add {setting(key, pattern)}. If the outer ones are splits, name "
                "them with data.train and data.val."
            )


def _name(path: str) -> str:
    return names.unpacked(path.rpartition("/")[2])


def _parent_of_top(folder: str, top_folders: set[str]) -> str:
    while folder and folder not in top_folders:
        folder = folder.rpartition("/")[0]
    return folder.rpartition("/")[0]


def _without_parts(chain: list[str], as_they_are: bool) -> list[str]:
    """Drop shards, folders such as `images`, and the folder of its own name in an archive."""
    kept: list[str] = []
    for path in chain:
        name, is_last = _name(path), path == chain[-1]
        is_shard = names.is_packed(path) and bool(re.search(r"\d", name) or names.split_in(name))
        is_part = is_shard or names.is_part(name) or bool(names.PARQUET.search(path))
        if as_they_are:
            is_part = is_shard and not is_last
        is_repeated = kept and composed(_name(kept[-1])) == composed(name)
        if not is_repeated and (wordnet_id_in(name) or not is_part):
            kept.append(path)
    return kept


def _digits(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\d+", name))


def _mentions_masks(text: str) -> bool:
    return any(map(_DERIVED.fullmatch, names.words(text)))


def _refuse(doubt: str, files: Files, path: str) -> NoReturn:
    raise UserError(
        f"{doubt}.\nFor a class, add data.labels=folders. Leave it out with "
        f"{files.excluding_paths([path])}."
    )
