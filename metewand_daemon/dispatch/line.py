"""A waiting line: higher priority first, then first come. Every operation is O(1) in its length."""

import bisect
import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, Protocol, TypeVar


class Prioritized(Protocol):
    priority: int
    count: int  # what it adds to a line's length


T = TypeVar("T", bound=Prioritized)


class Line(Generic[T]):
    def __init__(self) -> None:
        self.length = 0
        self._priorities: list[int] = []  # ascending
        self._by_priority: dict[int, OrderedDict[T, None]] = {}
        # From a call of `first_with` until the line is empty.
        self._key: Callable[[T], Hashable] | None = None
        self._by_key: defaultdict[Hashable, OrderedDict[T, None]] = defaultdict(OrderedDict)

    def add(self, item: T, at_front: bool = False) -> None:
        """`at_front` of those with its priority, for an item that is put back."""
        peers = self._by_priority.get(item.priority)
        if peers is None:
            peers = self._by_priority[item.priority] = OrderedDict()
            bisect.insort(self._priorities, item.priority)
        peers[item] = None
        if at_front:
            peers.move_to_end(item, last=False)
        self.length += item.count
        if self._key:
            self._by_key[self._key(item)][item] = None
            self._by_key[self._key(item)].move_to_end(item, last=not at_front)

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
        self.length -= item.count
        if self._key:
            del self._by_key[key := self._key(item)][item]
            if not self._by_key[key]:
                del self._by_key[key]
            self._key = self._key if self.length else None

    def first(self) -> T | None:
        return next(iter(self._by_priority[self._priorities[-1]])) if self.length else None

    def first_with(self, key: Callable[[T], Hashable], value: Hashable) -> T | None:
        """Gives the first item whose `key` is `value`. Every call must pass the same `key`."""
        if self.length and not self._key:
            self._key = key
            for item in self:
                self._by_key[key(item)][item] = None
        return next(iter(self._by_key.get(value, ())), None)

    def __iter__(self) -> Iterator[T]:
        for priority in reversed(self._priorities):
            yield from self._by_priority[priority]
