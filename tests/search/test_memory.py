"""Which of a history's readings the next one may use."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from metewand_daemon.analysis.compare import compare
from metewand_daemon.analysis.search.benchmarks import Target, readings_of
from metewand_daemon.analysis.search.steps import Question, SearchStep
from metewand_daemon.search.memory import SearchMemory
from metewand_worker.outcomes import Failure
from tests.analysis.synthetic import Contender, failed, simulate

NO_ATTRIBUTE = Failure("implementation_failure", "AttributeError: 'lib' has no attribute 'new'")


@pytest.mark.parametrize(
    ("rounds", "failure", "failures", "is_kept"),
    [
        (5, None, 0, True),
        (2, None, 0, False),  # too few for an interval
        (5, NO_ATTRIBUTE, 5, True),
        (5, NO_ATTRIBUTE, 1, False),  # the same code has also passed
        (5, Failure("skipped", "It needs version 2."), 5, True),
        (5, Failure("implementation_failure", "URLError: no route to the index"), 5, False),
        (5, Failure("implementation_crash", "The worker was killed by SIGKILL."), 5, False),
    ],
)
def test_only_what_another_try_would_not_change_is_kept(rounds, failure, failures, is_kept):
    attempts = simulate([Contender("f"), Contender("f@old")], blocks=rounds)
    own = [it for it in attempts if it.implementation == "f"]
    attempts = [
        replace(failed(it), failure=failure) if it in own[:failures] else it for it in attempts
    ]
    targets = {"f": Target(SimpleNamespace(name=own[0].experiment), own[0])}
    comparisons = compare(attempts, against="old").comparisons
    readings = dict(readings_of(targets, "2", "old", comparisons, attempts))
    step = SearchStep(Question("measure", "new", "old"), readings)

    memory = SearchMemory([step], identities={"f": "same"}).passed_on({"f": "same"}, set())

    assert memory.steps == [step] * is_kept
