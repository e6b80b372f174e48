"""Takes a search's steps, one run at a time, and has the daemon store what is known after each."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from metewand_daemon.analysis.search.benchmarks import targets_of
from metewand_daemon.analysis.search.bisection import Bisector
from metewand_daemon.analysis.search.findings import Bisection, History
from metewand_daemon.analysis.search.history import Historian, spread_over
from metewand_daemon.analysis.search.steps import Question, SearchStep
from metewand_daemon.analysis.search.wording import short
from metewand_daemon.analysis.units import format_count, format_interval, format_ratio
from metewand_daemon.client import Client, transfer
from metewand_daemon.client.frozen_runs import ThawedRun, thawed
from metewand_daemon.client.searches import SearchAssignment
from metewand_daemon.errors import SetupError
from metewand_daemon.planning.encoding import decode_manifest
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.protocol import requests
from metewand_daemon.protocol.jobs import SearchDetails, SearchRecord
from metewand_daemon.protocol.machine_lock import share_of_machine
from metewand_daemon.search.identities import conditions_of, identities_of
from metewand_daemon.search.memory import SearchMemory
from metewand_daemon.search.step_runner import StepRunner


def coordinate(client: Client, job: str, lock_path: str) -> None:
    """Carries the search on from wherever its record leaves off."""
    connection = client.connect()
    details = connection.ask(requests.GetSearch(job=job), SearchDetails)
    encoded = transfer.read_blob(connection, details.spec.assignment)
    assignment = msgspec.msgpack.decode(encoded, type=SearchAssignment)
    with thawed(assignment.run, connection) as today:
        _Coordinator(client, job, details, assignment, today).search(lock_path)


class _Coordinator:
    def __init__(
        self,
        client: Client,
        job: str,
        details: SearchDetails,
        assignment: SearchAssignment,
        today: ThawedRun,
    ) -> None:
        self._job, self._kind, self._assignment = job, details.spec.kind, assignment
        self._connection, spec = today.connection, today.run.spec
        self._targets = targets_of(make_plan(decode_manifest(spec.manifest), spec.experiments))
        self._runner = StepRunner(
            client, job, details.spec.needs_variables, today, self._targets, assignment.threshold
        )
        self._conditions = details.record.conditions if details.record else None
        self._memory = SearchMemory.of(details.record)
        if self._kind == "history" and not details.record:
            self._inherit(today)

    def search(self, lock_path: str) -> None:
        machine, memory = self._new_machine(), self._memory
        _log_again(memory.steps[memory.inherited :])
        while upcoming := machine.next_step():
            question, names = upcoming
            label = _label(len(memory.steps) - memory.inherited + 1, question)
            what = names[0] if len(names) == 1 else format_count(len(names), "benchmark")
            share = self._share(lock_path, machine.findings(), f"{label}: {what}")
            machine.add(step := self._runner.take(question, names, label, share))
            _log(label, step)
            if memory.add(step):
                machine = self._new_machine()
        self._deliver(findings := machine.findings(), None)
        _require_a_benchmark(findings)

    @contextmanager
    def _share(self, lock: str, findings: Bisection | History, activity: str) -> Iterator[None]:
        """Holds a share of the machine, and has the job's status say what it waits for."""
        with share_of_machine(lambda: self._deliver(findings, "another job on this machine"), lock):
            self._deliver(findings, activity)
            yield

    def _inherit(self, today: ThawedRun) -> None:
        self._conditions = conditions_of(today, self._runner.precision, self._runner.added)
        request = requests.GetSearch(job=self._job, conditions=self._conditions)
        earlier = SearchMemory.of(self._connection.ask(request, SearchDetails).record)
        lost = today.missing_commits({it.question.against for it in earlier.steps})
        self._memory = earlier.passed_on(identities_of(today, self._targets), lost)

    def _new_machine(self) -> Bisector | Historian:
        asked, memory = self._assignment, self._memory
        if self._kind == "bisect":
            return Bisector(asked.graph, self._targets, asked.threshold, memory.steps)
        earlier = [
            it for it in memory.steps[: memory.inherited] if it.readings.keys() & self._targets
        ]
        measured = {name for it in earlier for name in (it.question.revision, it.question.against)}
        revisions = spread_over(asked.revisions, asked.points or len(asked.revisions), measured)
        return Historian(asked.graph, revisions, self._targets, asked.threshold, memory.steps)

    def _deliver(self, findings: Bisection | History, activity: str | None) -> None:
        encode, findings = msgspec.msgpack.encode, replace(findings, notes=self._assignment.notes)
        record = SearchRecord(self._conditions, encode(self._memory), encode(findings), activity)
        delivery = transfer.send_value(self._connection, [encode(record)])
        self._connection.tell(requests.Deliver(job=self._job, delivery=delivery))


def _label(number: int, question: Question) -> str:
    against = "itself" if question.revision == question.against else short(question.against)
    return f"step {number}, {short(question.revision)} against {against}"


def _log_again(steps: list[SearchStep]) -> None:
    """Lists the steps of an earlier coordinator, whose output a crash of the daemon loses."""
    if steps:
        print("The search continues. Its steps, from the first:")
    for number, step in enumerate(steps, 1):
        _log(_label(number, step.question), step)


def _log(label: str, step: SearchStep) -> None:
    job = next(iter(step.readings.values())).job
    print(label.capitalize() + f" (job {job})" * bool(job))
    for name, it in step.readings.items():
        figures = f"{format_ratio(it.ratio)} ({format_interval(it.interval)})"
        print(f"  {name}: {figures if it.ratio else it.problem}", flush=True)


def _require_a_benchmark(findings: Bisection | History) -> None:
    if isinstance(findings, Bisection):
        problems = [(it.outcome == "broken" and it.problem) for it in findings.benchmarks]
    else:
        problems = [(not it.against and it.problem) for it in findings.series]
    if all(problems):
        raise SetupError(f"No benchmark runs at either end of the range. {problems[0]}")
