"""Telling what a file of weights is, by its first bytes or else by its name."""

import re
import zipfile
from pathlib import Path

PYTORCH, SAFETENSORS, ONNX = "a PyTorch file", "a safetensors file", "an ONNX file"
DAMAGED, UNKNOWN = "damaged", "in a format that is not known"
LFS_POINTER, WEB_PAGE = "a Git LFS pointer", "a web page"
ARCHIVE, TORCHSCRIPT = "an archive", "a TorchScript program"

SIGNATURES = {
    rb".{4}\0{4}\{": SAFETENSORS,
    rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF": PYTORCH,  # as versions before 1.6 wrote it
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x93NUMPY": "a NumPy file",
    rb"\x89HDF": "an HDF5 file, as Keras writes",
    rb"MATLAB": "a MATLAB file",
    rb"GGUF": "a GGUF file",
    rb"version https://git-lfs": LFS_POINTER,
    rb"(?i:\s*<(!doctype|html|\?xml))": WEB_PAGE,
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar": ARCHIVE,
}
ENDINGS = {
    r"onnx": ONNX,
    r"caffemodel|prototxt|binaryproto": "a Caffe file",
    r"pb|index|meta|data-\d+-of-\d+|tflite": "a TensorFlow file",
    r"t7": "a Lua Torch file",
    r"params": "an MXNet file",
}
ZIP_MEMBERS = {
    "/constants.pkl": TORCHSCRIPT,
    "/data.pkl": PYTORCH,
    ".npy": "a NumPy file",
    "model.weights.h5": "a Keras file",
}
REMEDIES = {
    DAMAGED: "Download or copy it again.",
    LFS_POINTER: "Fetch the file that it stands for with git lfs pull.",
    WEB_PAGE: "Download the file itself, and not the page that links to it.",
    ARCHIVE: "Unpack it, and name the file of weights inside.",
    TORCHSCRIPT: "Loading it would run its code. If you trust it, save its weights with "
    "torch.save(torch.jit.load(FILE).state_dict(), OTHER), and convert those.",
}
WHAT_IS_READ = (
    "The commands take a run's best.pt or last.pt. alexnet convert reads torchvision's alexnet "
    "from a PyTorch or safetensors file, and Caffe's bvlc_alexnet from the ONNX model zoo's copy, "
    "bvlcalexnet-12.onnx."
)


def file_format(path: Path) -> str:
    """Return the format as words that follow "The file is"."""
    with path.open("rb") as file:
        start = file.read(512)
    if not start or start.startswith(b"PK"):
        return _zip_format(path)
    found = [name for each, name in SIGNATURES.items() if re.match(each, start, re.DOTALL)]
    found += [name for each, name in ENDINGS.items() if re.fullmatch(each, path.suffix[1:], re.I)]
    return found[0] if found else UNKNOWN


def _zip_format(path: Path) -> str:
    """`torch.load` ignores the archive's checksums, and would take flipped bits for weights."""
    try:
        with zipfile.ZipFile(path) as archive:
            names, is_intact = archive.namelist(), archive.testzip() is None
    except Exception:  # a mangled directory surfaces as almost any error
        return DAMAGED
    found = (kind for end, kind in ZIP_MEMBERS.items() if any(n.endswith(end) for n in names))
    return next(found, ARCHIVE) if is_intact else DAMAGED


def describe_refusal(path: Path, kind: str) -> str:
    return f"{path} is {kind}, so it cannot be used here.\n{REMEDIES.get(kind, WHAT_IS_READ)}"
