"""How many calls each side makes in a turn, in which order, and how many turns there are.

- A turn is a few milliseconds or one call. Sides of like cost make the same number of calls.
- In each cycle, every side that goes on takes one turn, in a random order.
- Enough is many calls at first, so that a cost which comes only now and then shows, and shows often
  enough to be weighed. While a side's turns show none, its later rounds make few.
- Once it has enough, a side goes on for up to as many calls again, by chance. Otherwise it would
  tend to stop right on a slow call, and its mean would be too high.
- A side also goes on for as long as one of like cost and like need does.
"""

from collections.abc import Iterator, Mapping
from random import Random
from statistics import median

TURN_NS = 3_000_000
_MAX_GROWTH = 30  # of a turn over all the calls before it, whose time may have been luck
_LIKE_COST = 1.5

# A side has made enough calls once it has both the count and the time of any one row.
_FEW = ((1, 20_000_000),)  # processes differ more than their turns do, so rounds beat length
_MANY = ((160, 40_000_000), (7, 300_000_000), (1, 4_000_000_000))
# For many, it also has no turn that added more than this share, or it has tried for this long.
_ONE_TURNS_SHARE, _WEIGHING_NS = 0.04, 2_000_000_000

_SLOW_TURN = 1.5  # times the median turn, for each call
_SLOW_SHARE = 0.02


class _Side:
    def __init__(self, needs_many: bool, stretch: float) -> None:
        self.call_ns = 1.0
        self.calls = self._spent_ns = 0
        self.needs_many = needs_many
        self._stretch = stretch
        self._turns: list[tuple[int, int]] = []
        self._last_call: int | None = None

    def add(self, calls: int, turn_ns: int) -> None:
        self._turns.append((calls, turn_ns))
        self.calls += calls
        self._spent_ns += turn_ns
        self.call_ns = max(self._spent_ns / self.calls, 1)
        if self._last_call is None and self._has_enough():
            self._last_call = int(self.calls * self._stretch)

    def is_done(self) -> bool:
        return self._last_call is not None and self.calls >= self._last_call

    def is_even(self) -> bool:
        return sum(self._excesses()) <= _SLOW_SHARE * self._spent_ns

    def _has_enough(self) -> bool:
        rows, spent_ns = _MANY if self.needs_many else _FEW, self._spent_ns
        if not any(self.calls >= calls and spent_ns >= ns for calls, ns in rows):
            return False
        if not self.needs_many or spent_ns >= _WEIGHING_NS:
            return True
        return max(self._excesses(), default=0) <= _ONE_TURNS_SHARE * spent_ns

    def _excesses(self) -> list[float]:
        """Gives what each slow turn took beyond the usual."""
        usual = median([ns / calls for calls, ns in self._turns] or [0])
        return [ns - calls * usual for calls, ns in self._turns if ns > _SLOW_TURN * calls * usual]


class TurnTaking:
    """The turns of one lineup in one round. Iterate it, and `record` or `remove` after each."""

    def __init__(self, needs_many: Mapping[int, bool], chance: Random) -> None:
        """`needs_many` has an entry for each lane that takes turns."""
        stretch = chance.uniform(1, 2)
        self._sides = {lane: _Side(many, stretch) for lane, many in needs_many.items()}
        self._chance = chance

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Yields each turn's lane and number of calls."""
        while cycle := list(self._next_cycle()):
            self._chance.shuffle(cycle)
            yield from cycle

    def record(self, lane: int, calls: int, turn_ns: int) -> None:
        self._sides[lane].add(calls, turn_ns)

    def remove(self, lane: int) -> None:
        del self._sides[lane]

    def even_lanes(self) -> set[int]:
        """Gives those in which no few slow turns made up a notable share of the time."""
        return {lane for lane, side in self._sides.items() if side.is_even()}

    def _next_cycle(self) -> Iterator[tuple[int, int]]:
        for lane, side in self._sides.items():
            alike = [
                other
                for other in self._sides.values()
                if 1 / _LIKE_COST <= other.call_ns / side.call_ns <= _LIKE_COST
            ]
            if not all(it.is_done() for it in alike if it.needs_many == side.needs_many):
                fitting = round(TURN_NS / max(other.call_ns for other in alike))
                yield lane, max(1, min(fitting, _MAX_GROWTH * side.calls))
