"""What a header promises: its declarations, with the numbers that the C compiler gives them."""

import copy
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast, c_generator

# The parser reads no system header, and needs to know only that these names are types.
_STANDARD_TYPES = "typedef int bool, size_t, uintptr_t, intptr_t" + "".join(
    f", int{bits}_t, uint{bits}_t" for bits in (8, 16, 32, 64)
)
_EXPRESSION = re.compile(r"`([^`]*)`")


def header_facts(header: Path) -> dict[str, str]:
    source = re.sub(r"#include <.*>", "", header.read_text())
    lines = _output("cc", "-std=c99", "-E", "-P", "-dD", "-", stdin=source).splitlines()
    code = "\n".join(line for line in lines if not line.startswith("#"))
    # Until they are evaluated, the facts hold C expressions between backticks.
    facts = {
        f"constant {match[1]}": f"`{match[1]}`"
        for line in lines
        if (match := re.match(r"#define (MW_\w+) \S", line))
    }
    for node in CParser().parse(f"{_STANDARD_TYPES};\n{code}").ext:
        facts.update(_declared(node))
    values = _evaluate(header, _EXPRESSION.findall(" ".join(facts.values())))
    return {name: _EXPRESSION.sub(lambda m: values[m[1]], fact) for name, fact in facts.items()}


def _declared(node: Any) -> Iterator[tuple[str, str]]:
    name = node.name
    if name is None:
        for constant in node.type.values.enumerators:
            yield f"constant {constant.name}", f"`{constant.name}`"
    elif not name.startswith("MW_"):
        return
    elif isinstance(body := node.type.type, c_ast.Enum):
        yield f"enum {name}", f"`sizeof({name})` bytes"
        for member in body.values.enumerators:
            yield f"enumerator {name}.{member.name}", f"`{member.name}`"
    elif isinstance(body, c_ast.Struct) and body.decls:
        yield f"struct {name}", f"aligned to `__alignof__({name})`"
        for field in body.decls:
            place = f"at `offsetof({name}, {field.name})` to `MW_STRUCT_SIZE({name}, {field.name})`"
            yield f"field {name}.{field.name}", f"{place}, {_spell(field.type)}"
    else:
        yield f"declaration {name}", _spell(node.type)


def _spell(declared: Any) -> str:
    """The type alone, so that a parameter may be renamed."""

    def drop_names(node: Any) -> None:
        if isinstance(node, c_ast.TypeDecl):
            node.declname = None
        for child in node:
            drop_names(child)

    unnamed = copy.deepcopy(declared)
    drop_names(unnamed)
    generator: Any = c_generator.CGenerator()
    return str(generator.visit(c_ast.Typename(None, [], None, unnamed)))


def _evaluate(header: Path, expressions: list[str]) -> dict[str, str]:
    program = f"""
        #include "{header.resolve()}"
        #include <stdio.h>
        static const unsigned long long values[] = {{{", ".join(expressions)}}};
        int main(void) {{
          for (size_t at = 0; at < sizeof values / sizeof *values; ++at)
            printf("%llu\\n", values[at]);
        }}
    """
    with tempfile.TemporaryDirectory() as folder:
        _output("cc", "-std=c99", "-x", "c", "-", "-o", f"{folder}/values", stdin=program)
        return dict(zip(expressions, _output(f"{folder}/values").split(), strict=True))


def _output(*command: str, stdin: str = "") -> str:
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
