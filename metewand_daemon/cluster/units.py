"""Cuts a schedule into units: consecutive whole blocks, which one machine measures."""

import itertools
import math
from collections import deque
from collections.abc import Container, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from metewand_daemon.planning.schedule import Slot
from metewand_daemon.protocol.records import Block

# A unit pays for starting its workers, and a lost machine loses one.
SHORTEST_SECONDS = 3.0
LONGEST_SECONDS = 30.0
MOST_SLOTS = 5000


class PlannedBlock(Struct, frozen=True):
    experiment: str
    block: Block
    position: int  # of its first slot, in the run's schedule
    slots: list[str]
    cut_offs: int = 0


Unit = list[PlannedBlock]


def blocks_of(
    schedules: Iterable[tuple[str, Sequence[Slot]]], delivered: Container[int]
) -> list[PlannedBlock]:
    """Lists the blocks whose positions are not among those `delivered`."""
    blocks, position = [], 0
    for experiment, slots in schedules:
        for block, members in itertools.groupby(slots, lambda slot: slot.block):
            ids = [slot.id for slot in members]
            if position not in delivered:
                blocks.append(PlannedBlock(experiment, block, position, ids))
            position += len(ids)
    return blocks


class Backlog:
    """Holds the blocks still to be measured, and sizes units by how long earlier ones took."""

    def __init__(self, blocks: Iterable[PlannedBlock]) -> None:
        self._blocks = deque(blocks)
        self._measured: dict[str, tuple[float, int]] = {}  # seconds and blocks, by experiment

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def take(self, machines: int) -> Unit:
        """Removes the next unit. They shrink toward the end, so the machines finish together."""
        unit = [self._blocks.popleft()]
        first, slots = unit[0], len(unit[0].slots)
        wanted = self._blocks_wanted(first.experiment, len(self._blocks) + 1, machines)
        while self._blocks and len(unit) < wanted:
            following = self._blocks[0]
            slots += len(following.slots)
            is_alike = following.experiment == first.experiment
            if not is_alike or following.cut_offs != first.cut_offs or slots > MOST_SLOTS:
                break
            unit.append(self._blocks.popleft())
        return unit

    def put_back(self, unit: Unit, cut_offs: int) -> None:
        self._blocks.extendleft(replace(each, cut_offs=cut_offs) for each in reversed(unit))

    def learn(self, unit: Unit, seconds: float) -> None:
        total, blocks = self._measured.get(unit[0].experiment, (0.0, 0))
        self._measured[unit[0].experiment] = total + seconds, blocks + len(unit)

    def _blocks_wanted(self, experiment: str, remaining: int, machines: int) -> int:
        if experiment not in self._measured:
            return 1
        seconds, blocks = self._measured[experiment]
        per_second = blocks / max(seconds, 1e-6)
        share = remaining / machines
        wanted = min(max(share / 2, SHORTEST_SECONDS * per_second), share)
        return max(1, min(math.ceil(wanted), math.floor(LONGEST_SECONDS * per_second)))
