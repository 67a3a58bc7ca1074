"""Tells a file's format from its start, whatever its name, and names the usual mistakes."""

import enum
import json
import re

from memweir._trace.errors import TraceError

HOW_TO_RECORD = (
    "In PyTorch, call torch.cuda.memory._record_memory_history() before the work and "
    "torch.cuda.memory._dump_snapshot(path) after it or on the error. "
    "On Memweir, set MEMWEIR_RECORD=path."
)
CHECKPOINT = f"this looks like a model checkpoint, not a memory snapshot. {HOW_TO_RECORD}"


class Format(enum.Enum):
    PICKLE = enum.auto()
    JSON = enum.auto()
    CSV = enum.auto()


_MISTAKES = {
    rb"\Z": "the file is empty: the job may have been killed before it wrote anything",
    rb"(\xef\xbb\xbf)?version https://git-lfs": (
        "this is a Git LFS pointer: fetch the file with `git lfs pull`"
    ),
    rb"/annex/objects/": "this is a git-annex pointer: fetch the file with `git annex get`",
    rb"PK\x03\x04.{26}[^\0]{0,300}data\.pkl": f"torch.save wrote it, so {CHECKPOINT}",
    rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": f"torch.save wrote it, so {CHECKPOINT}",
    rb'.{4}\0{4}\{"|GGUF': CHECKPOINT,
    rb"PK\x03\x04": "this is a ZIP archive or a workbook: unpack it, or save the sheet as CSV",
    rb".{257}ustar": "this is a tar archive: unpack it, and give the folder",
    rb"BZh[1-9]1AY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|\x1f\x8b": (
        "it is compressed with something other than one round of gzip: unpack it first"
    ),
    rb"(?i)\s*<(!doctype|html)": (
        "this is a web page: give the snapshot itself, or download the raw file"
    ),
}
# Before protocol 2 there is no header, only a dict or a list and its place in the memo.
_PICKLE = re.compile(rb"\x80[\x02-\x09]|[\]}]q[\0\1]|\([dl]p[01]\n")
_JSON = re.compile(r'\s*(\{\s*("|\}|\Z)|\[\s*([\[\]{"]|\Z|[0-9.]+\s*[,\]]\s*([0-9]|\Z)))')


def detect_format(path: str, start: bytes) -> Format:
    for pattern, cause in _MISTAKES.items():
        if re.match(pattern, start, re.DOTALL):
            raise TraceError(path, None, cause)
    if _PICKLE.match(start):
        return Format.PICKLE
    text = start[:4096].decode(json.detect_encoding(start), errors="replace")
    return Format.JSON if _JSON.match(text) else Format.CSV
