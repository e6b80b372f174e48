import html

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from metewand_daemon.analysis.compare import compare
from metewand_daemon.analysis.gate import decide
from metewand_daemon.analysis.markdown import render_markdown
from tests.analysis.synthetic import Contender, Machine, simulate


def test_a_pull_request_gets_the_decision_and_a_table():
    attempts = simulate([Contender("f", 2e6), Contender("f@main")], Machine(noise=0))
    result = compare(attempts, against="main")
    text = render_markdown(replace(result, gate=decide(result.comparisons, 0.05)))
    assert text.startswith("**Failed.** Slower by more than 5% in 1 of 1 comparison.")
    assert "| f | 2.00 ms | 2.00× | 2.00 to 2.00 | **slower** |" in text
    assert "| f@main | 1.00 ms |  |  | baseline |" in text


@pytest.mark.parametrize(
    "name", ["<script>", "a|b", "[bold](x)", "*a* _b_ c_d", "`a`", "1. a", "# a", "&amp;", "a\\"]
)
def test_names_stay_text(name):
    result = compare(simulate([Contender("base"), Contender(name)], blocks=2), "base")
    page = MarkdownIt("commonmark").enable("table").render(render_markdown(result))
    assert f">{html.escape(name)}</td>" in page
    assert f"<li>{html.escape(name)}: too few blocks" in page
