"""What a built library offers: its exports, and what each entry of its table accepts."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

_WORD = 8
_VERSION_OFFSET = 4 * _WORD
_FIRST_FUNCTION = 6
_MESSAGE_ENTRY = 1

_Function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_Words = ctypes.c_uint64 * 5


def library_facts(library: Path) -> dict[str, str]:
    soname = re.search(r"soname: \[(.*)\]", _inspect("readelf", "--dynamic", library))
    symbols = _inspect("nm", "--dynamic", "--defined-only", "--portability", library)
    facts = {"soname": soname[1] if soname else "none"}
    for name, kind, *_ in map(str.split, symbols.splitlines()):
        facts[f"export {name}"] = "function" if kind == "T" else f"symbol of type {kind}"
    return facts | _table_facts(library)


def _table_facts(library: Path) -> dict[str, str]:
    """Each entry refuses an empty struct by naming the one it takes, and its least size."""
    get_api = ctypes.CDLL(str(library.resolve())).MW_GetApi
    get_api.restype = ctypes.c_void_p
    table = get_api()
    words = ctypes.cast(table, ctypes.POINTER(ctypes.c_uint64))
    entries = [_Function(address) for address in words[_FIRST_FUNCTION : words[0] // _WORD]]
    major, minor = (ctypes.c_int * 2).from_address(table + _VERSION_OFFSET)
    facts = {"table version": f"{major}.{minor}"}
    for index, entry in enumerate(entries):
        error = entry(_Words()) or 0
        message_args = _Words(ctypes.sizeof(_Words), 0, error)
        entries[_MESSAGE_ENTRY](message_args)
        message = ctypes.string_at(message_args[3]).decode() if message_args[3] else ""
        refusal = re.fullmatch(r"(\w+) is too short: .* at least (\d+)", message)
        facts[f"entry {index}"] = f"{refusal[1]}, from {refusal[2]} bytes" if refusal else "unknown"
    return facts


def _inspect(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})
