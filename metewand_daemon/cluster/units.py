"""Cuts a schedule into units: whole blocks or whole rounds, which one machine measures."""

import itertools
import math
from collections import deque
from collections.abc import Container, Iterable, Sequence

from msgspec import Struct, json
from msgspec.structs import replace

from metewand_daemon.planning.schedule import Slot
from metewand_daemon.protocol.jobs import Delivery, Output
from metewand_daemon.protocol.records import Attempt, Block

# A unit pays for starting its workers, and a lost machine loses one.
SHORTEST_SECONDS = 3.0
LONGEST_SECONDS = 30.0
MOST_SLOTS = 5000


class Piece(Struct, frozen=True):
    """Slots that must share a machine: a block, or a round of paired order."""

    experiments: list[str]
    content: Block | int  # a round is its index
    position: int  # of its first slot, in the run's schedule
    slots: list[str]
    cut_offs: int = 0


Unit = list[Piece]


class Measurements(Struct, frozen=True):
    """What a machine made of a unit."""

    attempts: list[list[Attempt]]  # for each piece, in the order of measuring
    outputs: list[Output]
    seconds: float


def blocks_of(
    schedules: Iterable[tuple[str, Sequence[Slot]]], delivered: Container[int]
) -> list[Piece]:
    """Lists the blocks whose positions are not among those `delivered`."""
    blocks, position = [], 0
    for experiment, slots in schedules:
        for block, members in itertools.groupby(slots, lambda slot: slot.block):
            ids = [slot.id for slot in members]
            if position not in delivered:
                blocks.append(Piece([experiment], block, position, ids))
            position += len(ids)
    return blocks


class Backlog:
    """Holds the pieces still to be measured, and sizes units by how long earlier ones took."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._pieces = deque(pieces)
        self._missing = len(self._pieces)
        self._measured: dict[tuple[str, ...], tuple[float, int]] = {}  # seconds and pieces

    @property
    def is_done(self) -> bool:
        return not self._missing

    def take(self, machines: int) -> Unit:
        """Removes the next unit, if any. They shrink toward the end, so machines end together."""
        if not self._pieces:
            return []
        return self._take(self._pieces_wanted(self._pieces[0], len(self._pieces), machines))

    def put_back(self, unit: Unit, cut_offs: int) -> None:
        pieces = [*(replace(each, cut_offs=cut_offs) for each in unit), *self._pieces]
        self._pieces = deque(sorted(pieces, key=lambda piece: piece.position))

    def accept(self, unit: Unit, measured: Measurements) -> Delivery:
        """Takes a unit's attempts, and gives what is to be stored now, in one commit."""
        kind = tuple(unit[0].experiments)
        seconds, pieces = self._measured.get(kind, (0.0, 0))
        self._measured[kind] = seconds + measured.seconds, pieces + len(unit)
        return self._delivery(unit, measured)

    def _delivery(self, unit: Unit, measured: Measurements) -> Delivery:
        self._missing -= len(unit)
        return Delivery(
            positions=[it.position + index for it in unit for index in range(len(it.slots))],
            records=[json.encode(it) for attempts in measured.attempts for it in attempts],
            outputs=measured.outputs,
        )

    def _take(self, wanted: int) -> Unit:
        unit = [first := self._pieces.popleft()]
        slots = len(first.slots)
        while self._pieces and len(unit) < wanted:
            following = self._pieces[0]
            slots += len(following.slots)
            is_alike = following.experiments == first.experiments
            if not is_alike or following.cut_offs != first.cut_offs or slots > MOST_SLOTS:
                break
            unit.append(self._pieces.popleft())
        return unit

    def _pieces_wanted(self, like: Piece, remaining: int, machines: int) -> int:
        if not (measured := self._measured.get(tuple(like.experiments))):
            return 1
        seconds, pieces = measured
        per_second = pieces / max(seconds, 1e-6)
        share = remaining / machines
        wanted = min(max(share / 2, SHORTEST_SECONDS * per_second), share)
        return max(1, min(math.ceil(wanted), math.floor(LONGEST_SECONDS * per_second)))
