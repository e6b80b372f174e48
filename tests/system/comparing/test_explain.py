"""`explain`, on planted differences. They sleep, since that takes as long on a busy machine."""

import json
import time

from tests.repositories import commit_all

LIBRARY = """
    import time

    class Reader:
        def read(self):
            time.sleep(0.002)

    class Writer:
        def read(self):
            time.sleep(0.001)

    def records():
        yield from range({records})

    def load(argument):
        return [Reader().read() for _ in records()], Writer().read()

    def connect():
        time.sleep({connecting})
"""
SUITE = """
    import lib

    def test_load(benchmark):
        def setup():
            lib.connect()
            lib.Reader().read()
            return ["argument"], {}

        benchmark.pedantic(lib.load, setup=setup, rounds=500)
"""
IMPLEMENTATIONS = """
    import time

    class Base:
        def prepare(self, data, context):
            self.index()

        def index(self):
            time.sleep(0.001)

        def execute(self):
            time.sleep(0.001)

    class Slow(Base):
        def index(self):
            time.sleep(0.03)
"""
MANIFEST = """
    version: 1
    name: rivals
    datasets: {d: {files: [metewand.yaml]}}
    problems: {p: {}}
    implementations:
      base: {function: "rivals.py:Base"}
      "<b>slow": {function: "rivals.py:Slow"}
      command: {command: [sleep, "0.06"]}
    execution-policies: {default: {run-order: randomized, worker-reuse: true}}
    experiments:
      - name: e
        problem: p
        datasets: [d]
        implementations: [base, "<b>slow", command]
        measurement-repetitions: 5
"""


def test_a_gate_names_what_is_called_more_often_and_keeps_its_profile(farm):
    farm.write("pyproject.toml", '[project]\nname = "lib"\nversion = "1"\n')
    farm.write("src/lib.py", LIBRARY.format(records=1, connecting=0))
    farm.write("bench/test_lib.py", SUITE)
    commit_all(farm.project)
    farm.write("src/lib.py", "\n\n" + LIBRARY.format(records=10, connecting=0.005))
    words = "bench", "--against=HEAD", "--repetitions=5", "--markdown=summary.md", "--explain"

    result = farm.json("run", *words)

    (explained,) = result["explanation"]["benchmarks"]
    assert (explained["benchmark"], explained["baseline"]) == (
        "bench/test_lib.py::test_load",
        "HEAD",
    )
    first = explained["functions"][0]
    assert first.pop("share") > 0.5
    assert first == {
        "function": "Reader.read",
        "file": "src/lib.py",
        "line": 7,
        "calls": 10,
        "baseline_calls": 1,
        "changed": False,
        "changed_caller": None,
    }
    assert "| Reader.read |" in (farm.project / "summary.md").read_text()

    farm.write("src/lib.py", "raise SystemExit")
    assert farm.json("explain")["benchmarks"][0]["ratio"] == explained["ratio"]
    assert [it.kind for it in farm.client().jobs()] == ["run", "profile"]
    assert farm.json("compare")["comparisons"] == result["comparisons"]


def test_rivals_are_explained_with_their_prepare_and_a_command_says_why_not(farm):
    farm.write("rivals.py", IMPLEMENTATIONS)
    farm.write("metewand.yaml", MANIFEST)
    client = farm.client()
    run = client.run("metewand.yaml").wait().job
    farm.write("rivals.py", "raise SystemExit")

    done = farm.cli("explain", "--output=json")

    found = {it["benchmark"]: it for it in json.loads(done.stdout)["data"]["benchmarks"]}
    assert found["command"]["functions"] == [] and "is a command" in found["command"]["reason"]
    assert found["<b>slow"]["functions"][0]["function"] == "Slow.index"
    farm.cli("report", "--destination", "report.html")
    page = (farm.project / "report.html").read_text()
    graph = page[page.index('class="flame"') :].partition("</details>")[0]
    assert ">Slow.index</span>" in graph and ">Base.execute</span>" in graph
    assert "metewand_worker" not in graph and "<b>slow" not in page

    profile = client.job(run).details().profile
    assert "neither a run nor" in farm.cli("explain", profile, status=2).stderr
    just_after_the_run = time.time() - client.job(profile).info().started_at
    client.clean(older_than=just_after_the_run)
    assert client.jobs() == []
