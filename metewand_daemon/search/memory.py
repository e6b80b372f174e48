"""A search's steps as they are stored, and which of an earlier history's a new one may use."""

from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct

from metewand_daemon.analysis.search.steps import Reading, SearchStep
from metewand_daemon.protocol.jobs import SearchRecord


class SearchMemory(Struct):
    """A history carries all the last one's steps on, so that `clean` may delete that."""

    steps: list[SearchStep] = []
    inherited: int = 0  # how many of them, from the first
    identities: dict[str, str] = {}  # by benchmark

    @classmethod
    def of(cls, record: SearchRecord | None) -> "SearchMemory":
        return msgspec.msgpack.decode(record.steps, type=cls) if record else cls()

    def passed_on(self, identities: dict[str, str], lost_commits: set[str]) -> "SearchMemory":
        """Gives what holds for a new history, whose benchmarks have these identities.

        A failure is tried again, since a flaky benchmark, a killed worker or a build without its
        index may pass. But misfits are kept, as a young benchmark has one for every older commit.
        """
        identities = self.identities | identities

        def holds(name: str, reading: Reading) -> bool:
            is_settled = reading.interval is not None or reading.is_misfit
            return is_settled and identities[name] == self.identities[name]

        steps = _only((it for it in self.steps if it.question.against not in lost_commits), holds)
        return SearchMemory(steps, len(steps), identities)

    def add(self, step: SearchStep) -> bool:
        """Adds a step, and forgets inherited readings of other data. Tells if there were any."""
        built = {name: it.data for name, it in step.readings.items() if it.data}
        earlier, own = self.steps[: self.inherited], self.steps[self.inherited :]
        kept = _only(earlier, lambda name, it: it.data in (None, built.get(name, it.data)))
        self.steps, self.inherited = [*kept, *own, step], len(kept)
        return kept != earlier


def _only(steps: Iterable[SearchStep], holds: Callable[[str, Reading], bool]) -> list[SearchStep]:
    cut = (
        SearchStep(
            step.question, {name: it for name, it in step.readings.items() if holds(name, it)}
        )
        for step in steps
    )
    return [step for step in cut if step.readings]
