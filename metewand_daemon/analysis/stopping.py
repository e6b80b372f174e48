"""Decides which candidates of `measurement-repetitions: auto` need another round."""

from metewand_daemon.analysis.design import MIN_BLOCKS
from metewand_daemon.planning.lineups import Lineup
from metewand_daemon.planning.plan import Plan
from metewand_daemon.protocol.jobs import RunSpec
from metewand_daemon.protocol.records import Attempt


class Stopping:
    """Follows a run's attempts. Its answers depend on nothing else, so a resumed run agrees."""

    def __init__(self, spec: RunSpec, plan: Plan) -> None:
        self._failed: set[str] = set()

    def add(self, attempt: Attempt) -> None:
        if attempt.failure:
            self._failed.add(attempt.candidate)

    def wanted(self, lineup: Lineup, round_index: int) -> set[str]:
        """Return the ids of the lineup's candidates to measure in this round."""
        everyone = {candidate.id for candidate in lineup.candidates}
        return everyone - self._failed if round_index <= MIN_BLOCKS else set()
