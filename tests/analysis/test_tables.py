"""What a result shows, in each of its forms."""

import html
import re

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from metewand_daemon.analysis.blocks import Column, figures
from metewand_daemon.analysis.compare import compare
from metewand_daemon.analysis.findings import MeasuredCommit
from metewand_daemon.analysis.gate import decide
from metewand_daemon.analysis.latex import render_latex
from metewand_daemon.analysis.markdown import render_markdown
from metewand_daemon.analysis.text import table_lines
from metewand_daemon.cli.rendering.live import live_lines
from metewand_daemon.planning.short_form import NO_DATASET
from tests.analysis.rounds import PairedRun
from tests.analysis.synthetic import Contender, Machine, plan_order, simulate

LONG = "bench/test_collections.py::test_unstructure_attrs_lists[Strategy.AS_DICT-BaseConverter]"
COMMITS = [
    MeasuredCommit("baseline", "a" * 40, name="main"),
    MeasuredCommit("subject", "b" * 40, True),
]


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def gate_result(ratios, **design):
    sides = [
        Contender(name + suffix, 1e6 * time, {"mode": "fixed"})
        for name, ratio in ratios.items()
        for suffix, time in (("@main", 1), ("", ratio))
    ]
    result = compare(simulate(sides, Machine(noise=0), **design), against="main")
    return replace(result, gate=decide(result.comparisons, 0.05), commits=COMMITS)


def test_a_gate_has_a_row_for_each_benchmark_with_the_worst_first():
    result = replace(gate_result({"better": 0.5, "worse": 1.5, LONG: 2}), new=["added"])
    assert repr(result).split("\n")[:7] == [
        "Benchmark   Before    After   Ratio    95% interval  Verdict",
        "bench/test_collections.py::test_unstructure_attrs_lists",
        "  [Strategy.AS_DICT-BaseConverter]",
        "           1.00 ms  2.00 ms   2.00×    2.00 to 2.00  slower",
        "worse      1.00 ms  1.50 ms   1.50×    1.50 to 1.50  slower",
        "better     1.00 ms   500 µs  0.500×  0.500 to 0.500  faster",
        "",
    ]
    markdown = render_markdown(result)
    assert markdown.startswith("**Failed.** Slower by more than 5% in 2 of 3 comparisons.")
    assert "| worse | 1.00 ms | 1.50 ms | 1.50× | 1.50 to 1.50 | **slower** |" in markdown
    for shown in (repr(result), markdown, result._repr_html_(), render_latex(result)):
        words = " ".join(shown.split())
        assert "Measured commit bbbbbbbbbbbb (dirty) against main at aaaaaaaaaaaa." in words
        assert "The gate allows 5% slower." in words and "not compared: added." in words


def test_labels_keep_only_the_parameters_that_vary():
    rows = gate_result({"f": 2}, sizes=(10, 20)).tables()[0].rows
    assert {row.label for row in rows} == {"f on random(size=10)", "f on random(size=20)"}
    rivals = [Contender("a", parameters={"k": k, "mode": "fixed"}) for k in (1, 2)]
    (table,) = compare(simulate(rivals), order=plan_order(rivals)).tables()
    assert [table.title, *(row.label for row in table.rows)] == [
        "main: sort on random",
        "a(k=1)",
        "a(k=2)",
    ]


def test_a_suite_is_one_table_whose_neighbours_share_the_start_of_their_names():
    names = [LONG, LONG.replace("DICT", "TUPLE"), "short", "a", "b"]
    attempts = [
        replace(it, dataset=NO_DATASET, experiment=name if len(name) > 1 else "group")
        for it in PairedRun(
            [Contender(name) for name in names], measurement_repetitions=5
        ).measure()
        for name in [it.implementation]
    ]
    planned = {it.implementation: it.candidate for it in attempts}
    result = compare(attempts, order=(order := [planned[name] for name in names]))
    (table,) = result.tables()
    assert [row.label for row in table.rows] == [*names[:3], "group", "a", "b"]
    lone = repr(compare([it for it in attempts if it.experiment != "group"], order=order))
    assert lone.count("test_unstructure_attrs_lists") == 1 and len(lone.split("\n")) == 5
    assert len(re.findall(r"\d (µs )?to [\d.]+ .s", lone)) == 3


@pytest.mark.parametrize("width", [40, 60, 80])
@pytest.mark.parametrize("shares_prefixes", [False, True])
def test_no_word_is_broken_or_lost(width, shares_prefixes):
    names = [
        LONG,
        "benchmark_algorithms.AlgorithmBenchmarks.time_pagerank('Erdos Renyi (100, 0.1)')",
    ]
    key = Column("Benchmark", names, shares_prefixes=shares_prefixes)
    columns = [key, figures("Time", ["1.00 ms"] * 2), Column("Note", ["many words " * 9, ""])]
    lines = [line.plain for line in table_lines(columns, width)]
    assert max(map(len, lines)) <= width
    words = re.compile(r"[^\W_]+")
    assert set(words.findall(" ".join(lines))) == set(
        words.findall(" ".join(text for it in columns for text in (it.header, *it.cells)))
    )


@pytest.mark.parametrize(
    "name", ["<script>", "a|b", "[bold](x)", "*a* _b_ c_d", "`a`", "1. a", "# a", "&amp;", "a\\"]
)
def test_names_stay_text_in_markdown_and_in_a_notebook(name):
    result = compare(simulate([Contender("base"), Contender(name)], blocks=2), "base")
    markdown = MarkdownIt("commonmark").enable("table").render(render_markdown(result))
    for page in (markdown, result._repr_html_()):
        assert f">{html.escape(name)}</td>" in page
        assert f"<li>{html.escape(name)}: too few blocks" in page


def test_names_stay_text_in_latex():
    name = "[a]_\\input{b}%&$#\n"
    latex = render_latex(compare(simulate([Contender("base"), Contender(name, 1e3)]), "base"))
    assert r"{[}a{]}\_\textbackslash{}input\{b\}\%\&\$\#\textbackslash{}n & " in latex
    rows = [line for line in latex.split("\n") if " & " in line]
    assert len({row.count(" & ") for row in rows}) == 1 and all(map(str.isascii, rows))


def test_the_live_table_makes_room_for_what_is_still_open():
    result = gate_result({f"f{number}": 1 + number for number in range(9)})
    comparisons = [replace(it, settled=it.implementation != "f3") for it in result.comparisons]
    result = replace(result, comparisons=comparisons)
    assert len(live_lines(result, 80, 20)) == 1 + 9 + 1
    _, row, count = live_lines(result, 80, 8)
    assert row.startswith("f3 ") and row.endswith("4.00 to 4.00") and count == "8 of 9 settled"
