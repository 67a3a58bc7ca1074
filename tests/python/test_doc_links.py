"""The documents' links lead to files and headings that exist, and the README lists every page."""

import re

import pytest

from support import PROJECT

README = PROJECT / "README.md"
PAGES = sorted(PROJECT.glob("docs/*.md"))
DOCUMENTS = [*sorted(PROJECT.glob("*.md")), *PAGES, PROJECT / "examples/traces/README.md"]


def prose(document):
    return re.sub(r"^ *```.*?^ *```", "", document.read_text(), flags=re.MULTILINE | re.DOTALL)


def relative_links(document):
    return re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(document))


def anchors(document):
    """GitHub makes one from each heading: lower case, no punctuation, and hyphens for spaces."""
    headings = re.findall(r"^#+ (.*)", prose(document), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(document):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = document.parent / path if path else document
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in relative_links(document) if not resolves(link)]


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda path: str(path.relative_to(PROJECT)))
def test_the_links_resolve(document):
    assert broken_links(document) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The pool's `size`\n```sh\n# comment\n```\n"
        "[a](#the-pools-size) [b](page.md) [c](gone.md) [d](page.md#comment)"
    )
    assert broken_links(page) == ["gone.md", "page.md#comment"]


def test_the_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES} - set(relative_links(README)) == set()
