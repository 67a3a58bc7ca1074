"""What may change from one set of facts to the next."""

import re
from collections.abc import Iterator, Mapping

Facts = Mapping[str, str]

_MINOR = "constant MW_API_MINOR"
_TABLE_VERSION = "table version"
# Each lies in an array without a stride, or at the head of another struct.
_NEVER_GROW = ("MW_Api_Version", "MW_Extension_Base", "MW_Frame", "MW_Gap")


def minor_version(facts: Facts) -> int:
    return int(facts[_MINOR])


def breaks(old: Facts, new: Facts) -> list[str]:
    """All that would harm a program that was built for `old`, or is wrong with `new` in itself."""
    return [*_changes(old, new), *_misplaced(old, new), *_contradictions(new)]


def additions(old: Facts, new: Facts) -> list[str]:
    return [name for name in new if name not in old]


def problems(old: Facts, new: Facts) -> list[str]:
    found = breaks(old, new)
    if (added := additions(old, new)) and minor_version(new) == minor_version(old):
        found.append(f"MW_API_MINOR must rise, since these are new: {', '.join(added)}")
    return found


def _changes(old: Facts, new: Facts) -> Iterator[str]:
    for name, fact in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif name == _MINOR or name.endswith("_STRUCT_SIZE"):
            if int(new[name]) < int(fact):
                yield f"{name} fell from {fact} to {new[name]}"
        elif new[name] != fact and name != _TABLE_VERSION:
            yield f"{name} was '{fact}', and is now '{new[name]}'"


def _misplaced(old: Facts, new: Facts) -> Iterator[str]:
    ends = _struct_ends(old)
    numbers = {(name.partition(".")[0], old[name]) for name in old if name.startswith("enumerator")}
    for name in additions(old, new):
        owner = name.partition(".")[0]
        struct = owner.removeprefix("field ")
        if struct in _NEVER_GROW:
            yield f"{name} is new, but that struct never grows"
        elif struct in ends and _extent(new[name])[0] < ends[struct]:
            yield f"{name} is new, but lies before the struct's old end"
        elif (owner, new[name]) in numbers:
            yield f"{name} is new, but its number is taken"


def _contradictions(facts: Facts) -> Iterator[str]:
    for struct, end in _struct_ends(facts).items():
        size = f"constant {struct}_STRUCT_SIZE"
        if struct not in _NEVER_GROW and facts.get(size) != str(end):
            yield f"{size} must be {end}, the end of the last field"
    for name in facts:
        enum = name.removeprefix("enum ")
        if enum != name and f"enumerator {enum}.{enum}_FORCE_32_BITS" not in facts:
            yield f"{name} needs a _FORCE_32_BITS enumerator"

    version = f"{facts['constant MW_API_MAJOR']}.{facts[_MINOR]}"
    if facts[_TABLE_VERSION] != version:
        yield f"the header has version {version}, but the library {facts[_TABLE_VERSION]}"
    declared = [name.partition(".")[2] for name in facts if name.startswith("field MW_Api.MW_")]
    served = [facts[name].partition("_Args")[0] for name in facts if name.startswith("entry ")]
    if declared != served:
        yield "the library's table is not the header's"


def _struct_ends(facts: Facts) -> dict[str, int]:
    """The facts are in the header's order, so the last field has the last word."""
    return {
        name.removeprefix("field ").partition(".")[0]: _extent(fact)[1]
        for name, fact in facts.items()
        if name.startswith("field ")
    }


def _extent(field: str) -> tuple[int, int]:
    start, end = re.findall(r"\d+", field)[:2]
    return int(start), int(end)
