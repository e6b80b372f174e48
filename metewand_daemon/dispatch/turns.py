"""How many calls each side makes in a turn, in which order, and how many turns there are.

- A turn is a few milliseconds or one call. Sides of like cost make the same number of calls.
- In each cycle, every side that goes on takes one turn, in a random order.
- A side goes on for as long as it, or a side of like cost, has not made enough calls.
- Enough is many calls at first, so that a cost which comes only now and then shows. While the
  turns show none, later rounds make few. Either number varies, so that no period hides in it.
"""

from collections.abc import Iterable, Iterator
from random import Random
from statistics import median

TURN_NS = 3_000_000
_MAX_GROWTH = 30  # of a turn over all the calls before it, whose time may have been luck
_LIKE_COST = 1.5

# A side has made enough calls once it has both the count and the time of any one row.
_FEW = ((1, 20_000_000),)  # processes differ more than their turns do, so rounds beat length
_MANY = ((200, 40_000_000), (10, 350_000_000), (1, 1_500_000_000))
_MAX_STRETCH = 2

_SLOW_TURN = 1.5  # times the median turn, for each call
_SLOW_SHARE = 0.02


class _Side:
    def __init__(self) -> None:
        self.call_ns = 1.0
        self.calls = self.spent_ns = 0
        self.turns: list[tuple[int, int]] = []

    def add(self, calls: int, turn_ns: int) -> None:
        self.turns.append((calls, turn_ns))
        self.calls += calls
        self.spent_ns += turn_ns
        self.call_ns = max(self.spent_ns / self.calls, 1)

    def is_uneven(self) -> bool:
        usual = median([turn_ns / calls for calls, turn_ns in self.turns] or [0])
        slow = (ns - calls * usual for calls, ns in self.turns if ns > _SLOW_TURN * calls * usual)
        return sum(slow) > _SLOW_SHARE * self.spent_ns


class TurnTaking:
    """The turns of one lineup in one round. Iterate it, and `record` or `remove` after each."""

    def __init__(self, lanes: Iterable[int], needs_many: bool, chance: Random) -> None:
        self._sides = {lane: _Side() for lane in lanes}
        self._enough = _MANY if needs_many else _FEW
        self._chance = chance
        self._stretch = chance.uniform(1, _MAX_STRETCH)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Yields each turn's lane and number of calls."""
        while cycle := list(self._next_cycle()):
            self._chance.shuffle(cycle)
            yield from cycle

    def record(self, lane: int, calls: int, turn_ns: int) -> None:
        self._sides[lane].add(calls, turn_ns)

    def remove(self, lane: int) -> None:
        del self._sides[lane]

    def was_uneven(self) -> bool:
        """Tells whether a few slow turns made up a notable share of some side's time."""
        return any(side.is_uneven() for side in self._sides.values())

    def _next_cycle(self) -> Iterator[tuple[int, int]]:
        for lane, side in self._sides.items():
            alike = [
                other
                for other in self._sides.values()
                if 1 / _LIKE_COST <= other.call_ns / side.call_ns <= _LIKE_COST
            ]
            if not all(map(self._has_enough, alike)):
                fitting = round(TURN_NS / max(other.call_ns for other in alike))
                yield lane, max(1, min(fitting, _MAX_GROWTH * side.calls))

    def _has_enough(self, side: _Side) -> bool:
        return side.calls > 0 and any(
            side.calls >= (calls - 1) * self._stretch and side.spent_ns >= ns * self._stretch
            for calls, ns in self._enough
        )
