import json
import os
import shutil
import subprocess
from collections import defaultdict
from functools import partial
from html.parser import HTMLParser

import pytest
from msgspec.structs import replace

from metewand_daemon.analysis.compare import compare
from metewand_daemon.analysis.report import page, render_figure, render_report
from metewand_worker.outcomes import Timing
from tests.analysis.synthetic import Contender, Machine, failed, plan_order, simulate, with_context

pytestmark = pytest.mark.filterwarnings("error")

ODD_NAMES = ["<script>alert(1)</script>", r"$\frac$", "[bold]", "=1+1", "_hidden", "排序"]
SECTIONS = ["verdicts", "sweeps", "metrics", "order", "lanes", "failures", "provenance"]
TRACEBACK = 'Traceback (most recent call last):\n  File "sorts.py", line 3, in <module>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts, self._tag = defaultdict(list), defaultdict(list), None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements[tag].append(dict(attributes))
        self._tag = tag if tag != "span" else self._tag

    def handle_data(self, text):
        self.texts[self._tag].append(text.strip())

    @property
    def sections(self):
        return [heading["id"] for heading in self.elements["h2"]]


@pytest.fixture(scope="module")
def full_report():
    contenders = [Contender(name, 1e6 * (1 + index)) for index, name in enumerate(ODD_NAMES)]
    contenders += [Contender("mode", parameters={"$a$": value}) for value in ("<b>", "$x^$")]
    attempts = [
        replace(attempt, metrics={"$m_$": index % 7 - 3, "label": "<i>"})
        for index, attempt in enumerate(simulate(contenders, sizes=(100, 1000), lanes=2))
    ]
    attempts[3] = failed(attempts[3], "implementation_failure", "</pre><script>", TRACEBACK)
    order = plan_order(contenders, (100, 1000))
    return render_report(
        iter(attempts), "</title><script>", partial(compare, order=order), facts={"id": "<u>"}
    )


def test_the_report_has_every_section(full_report):
    report = Page(full_report)
    assert report.sections == SECTIONS
    assert len(report.elements["svg"]) == 2 + 3 + 2 + 1 + 1
    assert TRACEBACK in report.texts["pre"]
    assert "slower" in report.texts["td"]


def test_names_stay_text_in_tables_and_charts(full_report):
    report = Page(full_report)
    assert not {"script", "i", "u"} & report.elements.keys()
    assert set(ODD_NAMES) <= set(report.texts["td"])
    assert {*ODD_NAMES, "$a$", "$x^$", "$m_$"} <= set(report.texts["text"])


def test_the_report_refers_to_nothing_outside_itself(full_report):
    links = [
        value
        for elements in Page(full_report).elements.values()
        for attributes in elements
        for name, value in attributes.items()
        if name in ("src", "href", "xlink:href")
    ]
    assert links
    assert all(link.startswith(("#", "data:")) for link in links)


def test_a_run_without_attempts_says_so():
    assert "No attempts were recorded." in Page(render_report([], "empty")).texts["p"]


def test_a_run_in_which_everything_failed_shows_each_failure_once():
    attempts = [
        failed(replace(attempt, timing=Timing()), "setup_failure", "no such module")
        for attempt in simulate([Contender("a"), Contender("b")])
    ]
    report = Page(render_report(attempts, "broken"))
    assert report.sections == ["verdicts", "lanes", "failures", "provenance"]
    assert report.texts["pre"].count("no such module") == 2


def test_a_lone_attempt_with_the_least_provenance_is_drawn():
    (attempt,) = simulate([Contender("f@v1")], blocks=1)
    attempt = with_context(attempt, concurrency=None, started_at=None, finished_at=None)
    report = Page(
        render_report([replace(attempt, metrics={"gap": 0})], "one", partial(compare, against="v1"))
    )
    assert report.sections == ["verdicts", "metrics", "order", "provenance"]


def test_machines_get_rows_and_lanes_of_their_own():
    contenders = [Contender("a"), Contender("b")]
    attempts = simulate(contenders, Machine(name="one"))
    attempts += simulate(contenders, Machine(name="two"), first_block=10)
    texts = Page(render_report(attempts, "cluster")).texts["text"]
    assert {"a on one", "a on two", "one, lane 0", "two, lane 0"} <= set(texts)


def test_a_long_run_makes_a_small_page():
    attempts = simulate([Contender("a"), Contender("b")], blocks=3000)
    assert len(render_report(attempts, "long")) < 400_000


def test_what_is_left_out_is_counted(monkeypatch):
    monkeypatch.setattr(page, "MAX_VERDICT_CHARTS", 1)
    attempts = simulate([Contender("a"), Contender("b")], sizes=(1, 2, 3), blocks=1)
    report = Page(render_report(attempts, "many"))
    assert len(report.elements["table"]) == 3
    assert "Only 1 of 3 tables have a chart." in report.texts["p"]


@pytest.mark.parametrize(
    ("format", "start"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")]
)
def test_the_main_figure_is_a_file_of_its_own(format, start):
    attempts = simulate([Contender(name) for name in ODD_NAMES[:2]], blocks=5)
    picture = render_figure(attempts, format, compare)
    assert picture.startswith(start)
    assert format != "svg" or set(ODD_NAMES[:2]) <= set(Page(picture.decode()).texts["text"])


PROBE = """<!doctype html><meta charset="utf-8"><body><script>
for (const width of [1200, 400]) {
  const frame = Object.assign(document.createElement("iframe"), {width, srcdoc: %s});
  frame.onload = () => {
    const root = frame.contentDocument.documentElement;
    const charts = [...root.querySelectorAll("svg")].map(svg => svg.getBoundingClientRect());
    document.body.appendChild(document.createElement("output")).textContent = JSON.stringify({
      title: frame.contentDocument.title,
      scripts: root.querySelectorAll("script").length,
      overflows: root.scrollWidth > root.clientWidth,
      charts: charts.filter(box => box.width > 250 && box.height > 50).length,
    });
  };
  document.body.append(frame);
}
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_draws_every_chart_on_wide_and_narrow_screens(full_report, tmp_path):
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE % json.dumps(full_report).replace("<", r"\u003c"))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    command = ["chromium", *flags, "--dump-dom", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seen = [json.loads(text) for text in Page(dom).texts["output"] if text]
    assert (
        seen == [{"title": "</title><script>", "scripts": 0, "overflows": False, "charts": 9}] * 2
    )
