"""Finds each function of one side on the other, although its lines may have moved."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from metewand_worker.measuring.profiling.profile import Function


class Diff:
    """Which lines of a file two revisions share."""

    def __init__(self, before: bytes, after: bytes) -> None:
        blocks = SequenceMatcher(
            None, before.splitlines(), after.splitlines()
        ).get_matching_blocks()
        self.moved = {
            old + offset: new + offset for old, new, size in blocks for offset in range(1, size + 1)
        }
        self.kept = set(self.moved.values())

    def new_line(self, line: int) -> int:
        """Says where a line is now. One that was edited keeps its distance from those above it."""
        above = next((it for it in range(line, 0, -1) if it in self.moved), 0)
        return self.moved.get(above, 0) + line - above


class MatchedFunction(NamedTuple):
    """One function on both sides, or on the only one where it ran."""

    before: Function | None
    after: Function | None
    changed: bool

    @property
    def shown(self) -> Function:
        function = self.after or self.before
        assert function
        return function


def match(
    before: Iterable[Function], after: Iterable[Function], diffs: Mapping[str, Diff]
) -> list[MatchedFunction]:
    """Pairs the functions that ran. `diffs` has the files that differ between two revisions."""
    olds, news = set(before), set(after)
    edited_olds = {it for it in olds if it.file in diffs and _lacks(it, diffs[it.file].moved)}
    edited_news = {it for it in news if it.file in diffs and _lacks(it, diffs[it.file].kept)}
    pairs = []

    def pair(old: Function | None, new: Function | None) -> None:
        pairs.append(MatchedFunction(old, new, old in edited_olds or new in edited_news))
        olds.difference_update([old])
        news.difference_update([new])

    def distance(both: tuple[Function, Function]) -> int:
        old, new = both
        return abs(
            new.line - (diffs[old.file].new_line(old.line) if old.file in diffs else old.line)
        )

    for namesakes in _grouped(olds, news, lambda it: (it.file, it.name)):
        for old, new in sorted(itertools.product(*namesakes), key=distance):
            # A lambda's name says nothing, so it must have kept its place or been rewritten.
            is_known = not old.name.endswith("<lambda>") or not distance((old, new))
            if (
                old in olds
                and new in news
                and (is_known or (old in edited_olds and new in edited_news))
            ):
                pair(old, new)
    moved = _grouped(olds & edited_olds, news & edited_news, lambda it: it.name)
    for (old, *other_olds), (new, *other_news) in moved:
        if not (other_olds or other_news or old.name.endswith(">")):
            pair(old, new)
    return [
        *pairs,
        *(MatchedFunction(it, None, it in edited_olds) for it in olds),
        *(MatchedFunction(None, it, it in edited_news) for it in news),
    ]


def _lacks(function: Function, lines: Container[int]) -> bool:
    return not all(line in lines for line in range(function.line, function.last_line + 1))


def _grouped(
    olds: Iterable[Function], news: Iterable[Function], key: Callable[[Function], Hashable]
) -> list[tuple[list[Function], list[Function]]]:
    """Lists the functions of both sides, for each key that both have."""
    groups: defaultdict[Hashable, tuple[list[Function], list[Function]]]
    groups = defaultdict(lambda: ([], []))
    for side, functions in enumerate((olds, news)):
        for function in sorted(functions, key=lambda it: it.line):
            groups[key(function)][side].append(function)
    return [group for group in groups.values() if all(group)]
