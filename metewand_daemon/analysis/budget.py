"""The time that a run has spent on `auto` rounds, by its attempts, and how much it may spend."""

import math

from metewand_daemon.analysis.design import MIN_BLOCKS
from metewand_daemon.planning.lineups import Lineup
from metewand_daemon.planning.plan import Plan
from metewand_daemon.protocol.records import Attempt

# By default a run may take this long, and a multiple of the time of its fewest rounds besides.
_DEFAULT_SECONDS = 60  # times the root of the number of comparisons, since few stay open for long
_DEFAULT_MULTIPLE = 3
_LONGEST_GAP = 1.0  # in seconds, between two batches: in a longer one the run was not running


class Budget:
    """The run's `seconds` override the experiments' own. Those that have none share a default."""

    def __init__(self, seconds: float | None, plan: Plan, comparisons: int) -> None:
        chosen = [one for one in plan.experiments if one.measurement_repetitions == "auto"]
        shared = _Account(seconds or _DEFAULT_SECONDS * math.sqrt(comparisons), seconds is None)
        self._accounts = {
            one.name: _Account(one.budget) if one.budget and seconds is None else shared
            for one in chosen
        }
        self._counted_until: dict[str, float] = {}  # by machine
        self._last_took: dict[tuple[str, str], float] = {}

    def add(self, attempt: Attempt) -> None:
        """Count the time since the last attempt, so that what a batch shares counts once."""
        context, machine = attempt.context, attempt.context.host.daemon
        started, finished = context.started_at or 0, context.finished_at or 0
        since = self._counted_until.get(machine, started)
        if started - since > _LONGEST_GAP:
            since = started
        self._counted_until[machine] = until = max(since, finished)
        self._last_took[attempt.experiment, attempt.candidate] = finished - started
        if account := self._accounts.get(attempt.experiment):
            grows = account.is_default and attempt.measurement_index < MIN_BLOCKS
            account.left += (_DEFAULT_MULTIPLE * grows - 1) * (until - since)
            account.spent += until - since

    def allows(self, lineup: Lineup) -> bool:
        """Say whether one more round of the lineup should end in time."""
        name = lineup.experiment.name
        takes = max(self._last_took[name, one.id] for one in lineup.candidates)
        return takes <= self._accounts[name].left

    def narrowing(self, lineup: Lineup) -> float:
        """Return the share of an interval's width that would remain at the end of the default.

        For a budget that was asked for, it is 0, so that nothing seems out of reach.
        """
        account = self._accounts[lineup.experiment.name]
        return account.is_default * math.sqrt(account.spent / (account.spent + account.left))


class _Account:
    def __init__(self, seconds: float, is_default: bool = False) -> None:
        self.left, self.spent = seconds, 0.0
        self.is_default = is_default
