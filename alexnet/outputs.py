"""A command replaces only the files that it wrote, which it knows by their checksums."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from alexnet.errors import require
from alexnet.files import write_json

CHECKSUMS = ".alexnet-checksums.json"
# Earlier releases kept no checksums. Their output is known by a key in its JSON file, and these
# are the files that went with it.
RELEASED = {
    "metrics.json": ("per_class", ["classes.csv"]),
    "export.json": ("cpu_instructions", ["alexnet.safetensors", "alexnet*.onnx"]),
    "kernels.json": ("colour_share", ["kernels.png", "top5.png", "neighbours.png", "conv*.png"]),
    "comparison.json": ("step_ms", ["comparison.*", "curves.png", "costs.png", "scaling.png"]),
    "sweep.json": ("losses", ["sweep.*"]),
    "benchmark.json": ("cpu_instructions", ["benchmark.md"]),
}


@contextmanager
def own_files(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Let the block write these files, unless that would replace one of the user's."""
    require_own_files(folder, names)
    try:
        yield
    finally:
        if written := {name: _checksum(folder / name) for name in _existing(folder, names)}:
            write_json(folder / CHECKSUMS, _checksums(folder) | written)


def require_own_files(folder: Path, names: Sequence[str]) -> None:
    known = _checksums(folder)
    released = [
        pattern
        for record, (key, beside) in RELEASED.items()
        if record not in known and _has_key(folder / record, key)
        for pattern in (record, *beside)
    ]
    for name in _existing(folder, names):
        path = folder / name
        if name in known:
            require_replaceable(path, known[name] == _checksum(path))
        else:
            require_replaceable(path, any(map(path.match, released)))


def require_replaceable(path: Path, is_ours: bool) -> None:
    require(
        is_ours or not path.exists() or not path.stat().st_size,
        f"{path} would be lost: this command did not write it, or it has been changed since.\n"
        "Move it away, or write to another place.",
    )


def _existing(folder: Path, names: Sequence[str]) -> list[str]:
    return [name for name in names if (folder / name).exists()]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksums(folder: Path) -> dict[str, str]:
    with suppress(OSError, TypeError, ValueError):
        return dict(json.loads((folder / CHECKSUMS).read_text()))
    return {}


def _has_key(path: Path, key: str) -> bool:
    return path.is_file() and f'"{key}": '.encode() in path.read_bytes()
