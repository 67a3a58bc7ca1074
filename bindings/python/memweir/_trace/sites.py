"""Who made an allocation: its tag, and the line of the program that asked for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from memweir._display import one_line
from memweir._trace.fields import optional_number

_STACK_LINES = 12
_NATIVE_FILE = re.compile(r"(^\?*|\.(c|cc|cpp|cu|cuh|h|hpp|inc|S|so[.0-9]*)|^<invalid>)$")
_LIBRARY_FILE = re.compile(
    r"(^|(site|dist)-packages/|/pytorch/)(torch|torch_npu|memweir|numpy|cupy|numba)/"
    r"|/python/memweir/|/lib/python[0-9.]+/[a-z_]+\.py$|/torchinductor_|^<(frozen|string|eval_with_key)"
)
_LINE = re.compile(r"^(.*):\d+( in .*|)$")
_PLUMBING = ("_call_impl", "_wrapped_call_impl", "decorate_context")
_TELLING_NATIVE_NAME = re.compile(r"torch::autograd::(generated::\w+|AccumulateGrad)")
_SETTING_UP = ("_apply", "from_pretrained", "load_state_dict", "reset_parameters")


class Frame(NamedTuple):
    filename: str
    line: int
    name: str

    def __str__(self) -> str:
        place = f"{self.filename}:{self.line}" if self.line else self.filename
        return f"{place} in {self.name}" if self.name else place


class Holder(NamedTuple):
    """What allocations are grouped by. All of its text is safe to print."""

    name: str
    site: str | None = None
    tag: str | None = None
    account: str | None = None

    def without_line(self) -> "Holder":
        if self.site is None:
            return self
        name, site = (_LINE.sub(r"\1\2", each) for each in (self.name, self.site))
        return self._replace(name=name, site=site)


@dataclass(frozen=True, eq=False)
class Site:
    """One for each distinct call stack and tag."""

    holder: Holder
    stack: tuple[str, ...] = ()
    """The innermost calls that say something."""
    in_inner_loop: bool = False
    """Inside a layer, an optimizer or a loader, whose repetitions are not the program's steps."""


UNKNOWN = Site(Holder("(no stack or tag)"))
EARLIER = Site(Holder("(allocated before the recording began)"))


class Sites:
    """Works out each frame and each stack once. The data must outlive it, for `id`'s sake."""

    def __init__(self) -> None:
        self._frames: dict[int, Frame | None] = {}
        self._by_list: dict[int, Site] = {}
        self._by_ids: dict[tuple[int, ...], Site] = {}
        self._by_frames: dict[tuple[Frame, ...], Site] = {}
        self._labelled: dict[tuple[Site, str | None, str | None], Site] = {}

    def of(self, entry: dict[str, object]) -> Site:
        """`entry` is an event or a block."""
        frames, account = entry.get("frames"), entry.get("account")
        tag = entry.get("tag") or entry.get("user_metadata")
        site = UNKNOWN
        if frames and isinstance(frames, list | tuple):
            site = self._by_list.get(id(frames)) or self._find(frames)
        if not tag and not account:
            return site
        key = (site, _text_or_none(tag), _text_or_none(account))
        if key not in self._labelled:
            self._labelled[key] = _with_labels(*key)
        return self._labelled[key]

    def _find(self, listed: Sequence[object]) -> Site:
        ids = tuple(map(id, listed))
        if (site := self._by_ids.get(ids)) is None:
            frames = tuple(filter(None, map(self._frame, listed)))
            site = self._by_frames.get(frames) or _make_site(frames)
            self._by_ids[ids] = self._by_frames[frames] = site
        self._by_list[id(listed)] = site
        return site

    def _frame(self, frame: object) -> Frame | None:
        if id(frame) not in self._frames:
            self._frames[id(frame)] = _read_frame(frame)
        return self._frames[id(frame)]


def _read_frame(frame: object) -> Frame | None:
    """None for one that says nothing: most native frames. The other native ones have no file."""
    if not isinstance(frame, dict):
        return None
    filename, name = frame.get("filename"), frame.get("name")
    filename = filename[-300:].replace("\\", "/") if isinstance(filename, str) else ""
    name = name[:300] if isinstance(name, str) else ""
    if telling := _TELLING_NATIVE_NAME.search(name):
        return Frame("", 0, telling[1].removeprefix("generated::"))
    if _NATIVE_FILE.search(filename):
        return None
    line = optional_number(frame, "line") or 0
    return Frame(one_line(filename, keep_end=True), line, one_line(name, 80))


def _make_site(frames: Sequence[Frame]) -> Site:
    python = [frame for frame in frames if frame.filename]
    if not python:
        name = f"backward pass: {frames[0].name}" if frames else None
        return Site(Holder(name or "(native code, such as the backward pass)", name))
    own = next((frame for frame in python if not _LIBRARY_FILE.search(frame.filename)), python[0])
    short = own._replace(filename="/".join(own.filename.split("/")[-2:]))
    shown = [frame for frame in python if frame.name not in _PLUMBING or frame is own]
    first = max(0, shown.index(own) - 3)
    inner = sum(frame.name == "_call_impl" for frame in python) >= 2 or any(
        frame.name in _SETTING_UP or "torch/optim/" in frame.filename for frame in python
    )
    stack = tuple(map(str, shown[first : first + _STACK_LINES]))
    return Site(Holder(str(short), str(own)), stack, inner)


def _text_or_none(value: object) -> str | None:
    return value if value and isinstance(value, str) else None


def _with_labels(site: Site, tag: str | None, account: str | None) -> Site:
    tag, account = tag and one_line(tag, 80), account and one_line(account, 80)
    parts = (tag, account and f"account {account}", site.holder.site and site.holder.name)
    name = ", ".join(filter(None, parts)) or site.holder.name
    return replace(site, holder=Holder(name, site.holder.site, tag, account))
