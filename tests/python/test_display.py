"""Figures as text and as HTML."""

import pytest

import memweir
from support import Page, write_safetensors

MARKUP = "<img src=x onerror=alert(1)> & '$x$'"
TABLE_ELEMENTS = {"table", "caption", "thead", "tbody", "tr", "th", "td", "pre"}


def page_of(value):
    page = Page(value._repr_html_())
    assert page.elements <= TABLE_ELEMENTS
    return page


def test_every_figure_has_a_table_with_units(sim):
    account = sim.create_account("model", limit="6MiB")
    with sim.measure() as measured:
        _buffer = account.allocate("2MiB")
    sized = [sim, account, measured, measured.stats(), sim.memory_stats(), sim.pjrt_memory_stats()]
    sized += [sim.accounting_snapshot(), sim.holders(), sim.account_stats(), sim.counts()]
    for value in [*sized, sim.info()]:
        assert {"2 MiB", "+2 MiB"} & set(page_of(value).texts), value
    assert "0 B" in page_of(sim.failure_report()).texts
    assert {"host", "sim", "available"} <= set(page_of(memweir.devices()).texts)


def test_print_gives_aligned_lines(sim):
    _buffers = [sim.allocate("1.5MiB", tag="weights"), sim.allocate(10)]
    assert "\n  requested_bytes          1.5 MiB\n" in str(sim.memory_stats())
    assert str(sim.holders()).splitlines() == [
        "Holder",
        "  account  tag      requested_bytes  num_buffers",
        "  -        weights  1.5 MiB          1",
        "  -        -        10 B             1",
    ]


def test_names_stay_text(sim, tmp_path):
    account = sim.create_account(MARKUP, limit="1MiB")
    _buffer = account.allocate(1, tag=MARKUP)
    with pytest.raises(memweir.OutOfMemoryError) as caught:
        account.allocate("2MiB")
    entry = {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}
    checkpoint = memweir.load_safetensors(write_safetensors(tmp_path / "m", {MARKUP: entry}, b"1"))
    for value in (sim, account, sim.holders(), caught.value, sim.last_oom(), checkpoint):
        assert MARKUP in page_of(value).texts
    assert page_of(memweir.Error(MARKUP)).texts == [f"UNKNOWN: {MARKUP}"]
    assert caught.value.details.advice in page_of(caught.value).texts[0]


def test_a_terminal_is_given_nothing_to_obey(sim):
    _buffer = sim.allocate(1, tag="a\x1b[2J\nb\u202e")
    assert r"a\x1b[2J\nb\u202e" in str(sim.holders())


def test_a_long_table_loses_its_middle(sim):
    _buffers = [sim.allocate(1000 - index, tag=f"tag{index}") for index in range(100)]
    texts = page_of(sim.holders()).texts
    assert {"tag0", "(70 more)", "tag99"} <= set(texts)
    assert "tag50" not in texts


def test_what_is_closed_or_empty_falls_back_to_its_repr(sim):
    account = sim.create_account("a")
    account.close()
    assert (sim.holders()._repr_html_(), str(sim.holders())) == (None, "[]")
    sim.close()
    assert (sim._repr_html_(), account._repr_html_()) == (None, None)
