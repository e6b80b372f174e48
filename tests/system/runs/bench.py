"""Writing a small benchmark, running it, and reading what its functions noted on the way."""

import json
import textwrap
from types import SimpleNamespace

ALL_SCOPES = ["prepare_and_execute", "execute_only", "cold_end_to_end"]

_PRELUDE = """\
import json, os, signal, subprocess, sys, time

def note(what, **facts):
    with open({notes!r}, "a") as file:
        facts.update(what=what, pid=os.getpid(), at=time.monotonic())
        file.write(json.dumps(facts) + "\\n")

def signal_that(name):
    open(os.path.join({root!r}, name), "w").close()

def has_happened(name):
    return os.path.exists(os.path.join({root!r}, name))

def wait_until(name):
    while not has_happened(name):
        time.sleep(0.005)

def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

def generate(context):
    return [3, 1, 2]

def idle(data, context):
    pass

"""


def kebab(options):
    return {key.replace("_", "-"): value for key, value in options.items()}


def experiment(implementations, name="main", repetitions=1, policy=None, **options):
    """`implementations` is names with spaces between them; `policy` is the policy itself."""
    return {
        "name": name,
        "problem": "problem",
        "datasets": ["data"],
        "implementations": implementations.split(),
        "measurement-repetitions": repetitions,
        "execution-policy": kebab(policy or {}),
    } | kebab(options)


class Bench:
    """Functions go in bench.py. An implementation not declared is the function of its name."""

    def __init__(self, farm):
        self.farm = farm
        self.client = farm.client()
        self.job = None
        self._notes = farm.root / "notes.jsonl"

    def code(self, source=""):
        prelude = _PRELUDE.format(notes=str(self._notes), root=str(self.farm.root))
        self.farm.write("bench.py", prelude + textwrap.dedent(source))

    def manifest(self, *experiments, evaluator=None, problem=None, **sections):
        problem = {"allowed-timing-scopes": ALL_SCOPES} | kebab(problem or {})
        if evaluator:
            problem["evaluator"] = {"function": f"bench.py:{evaluator}"}
        policies, named = {}, []
        for each in experiments:
            policy = each["execution-policy"]
            name = next((key for key in policies if policies[key] == policy), each["name"])
            policies[name] = policy
            named.append(each | {"execution-policy": name})
        declared = sections.pop("implementations", {})
        implementations = {}
        for name in (name for each in experiments for name in each["implementations"]):
            entry = declared.get(name, {})
            function = {} if "command" in entry else {"function": f"bench.py:{name}"}
            implementations[name] = function | entry
        manifest = {
            "version": 1,
            "name": "bench",
            "datasets": {"data": {"function": "bench.py:generate"}},
            "problems": {"problem": problem},
            "implementations": implementations,
            "execution-policies": policies,
            "experiments": named,
        }
        self.farm.write("metewand.yaml", json.dumps(manifest | kebab(sections), indent=1))

    def start(self, *experiments, **sections):
        if experiments:
            self.manifest(*experiments, **sections)
        self._notes.unlink(missing_ok=True)
        self.job = self.client.run()
        return self.job

    def finish(self):
        failure = self.job.wait().failure
        assert failure is None or failure.code == "attempts_failed", failure
        assert self.farm.workers() == []
        return list(self.job.attempts())

    def run(self, *experiments, **sections):
        self.start(*experiments, **sections)
        return self.finish()

    def run_cleanly(self, *experiments, **sections):
        attempts = self.run(*experiments, **sections)
        assert attempts and [each.failure for each in attempts if each.failure] == []
        return attempts

    def notes(self, what=None):
        lines = self._notes.read_text().split("\n")[:-1] if self._notes.exists() else []
        notes = [SimpleNamespace(**json.loads(line)) for line in lines]
        return [note for note in notes if what in (None, note.what)]

    def signal_that(self, name):
        (self.farm.root / name).touch()

    def output_of(self, attempt):
        return b"".join(piece.data for piece in self.job.output() if piece.slot == attempt.slot)


def assert_outcomes(attempts, expected):
    """For each implementation: None, or a failure's code and some words of its message."""
    assert {each.implementation for each in attempts} == set(expected)
    for attempt in attempts:
        failure, wanted = attempt.failure, expected[attempt.implementation]
        assert attempt.status == ("failed" if wanted else "accepted"), attempt
        if wanted:
            assert failure.code == wanted[0], (attempt.implementation, failure)
            assert all(words in failure.message for words in wanted[1:]), failure
