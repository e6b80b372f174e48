"""Cuts paired order into pieces, each a whole round, and stops `auto` where a local run would.

With fixed counts every round is known beforehand, and is stored when it arrives. With `auto`:

- Machines work ahead, on rounds that hold whatever was still open when they were sent.
- A round is stored only after all earlier ones, and the stopping rule sees nothing else. Quick
  rounds end first, so taking them as they come would favour the quick ones.
- Of a round, only what the rule then still wants is stored. The rest is dropped, whatever it shows.
"""

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from msgspec import json

from metewand_daemon.analysis.stopping import Stopping
from metewand_daemon.cluster.units import Backlog, Measurements, Piece, Unit
from metewand_daemon.planning.limits import MAX_MEASURED_SLOTS
from metewand_daemon.planning.lineups import Lineup
from metewand_daemon.protocol.jobs import Delivery, Output
from metewand_daemon.protocol.records import Attempt

_ROUNDS_AHEAD = 2  # for each machine, or half of those that are stored if that is more


class RoundPlanner:
    """Says which slots a round has."""

    def __init__(self, lineups: Sequence[Lineup], instances: Mapping[str, str]) -> None:
        self.wanted = {lineup: {it.id for it in lineup.candidates} for lineup in lineups}
        self._instances = instances

    def rounds(self, first: int, position: int) -> Iterator[Piece]:
        """Yields the rounds from `first` on, as they are if what is `wanted` stays so."""
        for index in itertools.count(first):
            lineups = [
                lineup
                for lineup in self.wanted
                if (count := lineup.experiment.measurement_repetitions) == "auto" or index < count
            ]
            slots = [
                slot.id
                for lineup in lineups
                for slot in lineup.slots(self._instances, index, self.wanted[lineup])
            ]
            if not slots:
                return
            experiments = list(dict.fromkeys(it.experiment.name for it in lineups))
            yield Piece(experiments, index, position, slots)
            position += len(slots)


def fixed_backlog(planner: RoundPlanner, position: int, delivered: Container[int]) -> Backlog:
    return Backlog(it for it in planner.rounds(0, position) if it.position not in delivered)


class AutoBacklog(Backlog):
    """Adds rounds until the stopping rule wants no more. Its pieces' positions are guesses."""

    def __init__(
        self, planner: RoundPlanner, stopping: Stopping, position: int, stored: Iterable[Attempt]
    ) -> None:
        """The first round is at `position`, and `stored` are the attempts from there on."""
        super().__init__(())
        self._planner = planner
        self._stopping = stopping
        self._position = position
        self._stored = 0  # rounds
        self._early: dict[object, list[Attempt]] = {}  # by round
        self._outputs: list[Output] = []  # of those
        for attempt in stored:
            self._add(attempt)
            self._stored = attempt.measurement_index + 1
        self._due = self._next_round()
        self._sent = self._stored
        self._unsent = planner.rounds(self._stored, self._position)

    @property
    def is_done(self) -> bool:
        return self._due is None

    def take(self, machines: int) -> Unit:
        if self._pieces or not self._due:
            return super().take(machines)
        room = self._stored + max(_ROUNDS_AHEAD * machines, self._stored // 2) - self._sent
        if room > 0:
            count = self._pieces_wanted(self._due, room, machines)
            self._pieces += itertools.islice(self._unsent, count)
            self._sent += len(self._pieces)
        return self._take(len(self._pieces)) if self._pieces else []

    def _delivery(self, unit: Unit, measured: Measurements) -> Delivery:
        self._early |= zip((it.content for it in unit), measured.attempts, strict=True)
        self._outputs += measured.outputs
        first, kept = self._position, list[Attempt]()
        while self._due and self._stored in self._early:
            wanted = set(self._due.slots)
            for attempt in self._early.pop(self._stored):
                if attempt.slot in wanted:
                    self._add(attempt)
                    kept.append(attempt)
            self._stored += 1
            self._due = self._next_round()
        shown = {None, *(it.slot for it in kept)}
        waiting = {it.slot for attempts in self._early.values() for it in attempts}
        outputs = [it for it in self._outputs if it.slot in shown]
        self._outputs = [it for it in self._outputs if it.slot in waiting]
        return Delivery(
            positions=list(range(first, self._position)),
            records=list(map(json.encode, kept)),
            outputs=outputs,
            more=len(self._due.slots) if self._due else 0,
        )

    def _add(self, attempt: Attempt) -> None:
        self._stopping.add(attempt)
        self._position += 1

    def _next_round(self) -> Piece | None:
        """Asks the stopping rule, and gives the round that is to be stored next."""
        wanted = self._planner.wanted
        for lineup in [it for it in wanted if it.experiment.measurement_repetitions == "auto"]:
            wanted[lineup] = self._stopping.wanted(lineup, self._stored)
            if not wanted[lineup]:
                del wanted[lineup]
        due = next(self._planner.rounds(self._stored, self._position), None)
        return due if due and self._position + len(due.slots) <= MAX_MEASURED_SLOTS else None
