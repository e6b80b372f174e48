"""A waiting line: higher priority first, then first come. Every operation is O(1) in its length."""

import bisect
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar


class Prioritized(Protocol):
    priority: int


T = TypeVar("T", bound=Prioritized)


class Line(Generic[T]):
    def __init__(self) -> None:
        self.length = 0
        self._priorities: list[int] = []  # ascending
        self._by_priority: dict[int, OrderedDict[T, None]] = {}

    def add(self, item: T, at_front: bool = False) -> None:
        """`at_front` of those with its priority, for an item that is put back."""
        peers = self._by_priority.get(item.priority)
        if peers is None:
            peers = self._by_priority[item.priority] = OrderedDict()
            bisect.insort(self._priorities, item.priority)
        peers[item] = None
        if at_front:
            peers.move_to_end(item, last=False)
        self.length += 1

    def add_near_front(self, item: T, stays_ahead: Callable[[T], bool]) -> None:
        """Behind just those at the front of its priority for which `stays_ahead` holds."""
        ahead = list(itertools.takewhile(stays_ahead, self._by_priority.get(item.priority, ())))
        self.add(item, at_front=True)
        for other in reversed(ahead):
            self._by_priority[item.priority].move_to_end(other, last=False)

    def remove(self, item: T) -> None:
        peers = self._by_priority[item.priority]
        del peers[item]
        if not peers:
            del self._by_priority[item.priority]
            del self._priorities[bisect.bisect_left(self._priorities, item.priority)]
        self.length -= 1

    def first(self) -> T | None:
        return next(iter(self._by_priority[self._priorities[-1]])) if self.length else None

    def __iter__(self) -> Iterator[T]:
        for priority in reversed(self._priorities):
            yield from self._by_priority[priority]
