"""Divides the difference between two sides among their functions.

A profile says only how a side's time is divided. The measured ratio says how much time that is.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from metewand_daemon.analysis.explanation.matching import Diff, MatchedFunction, match
from metewand_daemon.analysis.explanation.results import Flame, FunctionShare
from metewand_worker.measuring.profiling.profile import Function, Profile

SMALLEST_SHARE = 0.02
MOST_FUNCTIONS = 10
_STANDARD_ERRORS = 2.5  # of the sampling, that a function's difference must exceed

# Whatever the benchmark calls that has no Python frame, with the loop around it.
_ITSELF = MatchedFunction(None, Function("", "(the benchmark's own call)", 0, 0, "own"), False)

Path = tuple[MatchedFunction, ...]


class Setting(NamedTuple):
    """How the two sides are related."""

    diffs: Mapping[str, Diff]  # by file
    are_revisions: bool
    share_packages: bool
    root: str  # that files are given from


class _SideProfile:
    """One side's profiles together, with each function replaced by its pair."""

    def __init__(
        self, profiles: Sequence[Profile], pairs: Mapping[Function | None, MatchedFunction]
    ) -> None:
        samples: defaultdict[Path, float] = defaultdict(float)
        counts = defaultdict(list)
        for profile in profiles:
            own = [pairs[function] for function in profile.functions]
            for path, count in profile.stacks:
                samples[tuple(own[place] for place in path)] += count
            for pair, calls in zip(own, profile.calls, strict=True):
                counts[pair].append(calls or 0)
        self.samples = sum(samples.values())
        self.parts = {path: count / self.samples for path, count in samples.items()}
        # One that was sampled and never counted ran in another thread, or only now and then.
        self._calls = {pair: sum(own) / len(profiles) or None for pair, own in counts.items()}

    def calls(self, pair: MatchedFunction) -> float | None:
        calls = None if pair is _ITSELF else self._calls.get(pair, 0)
        return round(calls) if calls and math.isclose(calls, round(calls)) else calls

    def error(self, part: float) -> float:
        """Gives the standard error of a part of the samples."""
        return math.sqrt((part * max(1 - part, 0) + 1 / self.samples) / self.samples)


class Difference:
    """The profiles of a baseline and of what was compared with it. Both must have samples."""

    def __init__(
        self,
        baseline: Sequence[Profile],
        subject: Sequence[Profile],
        ratio: float,
        interval: tuple[float, float],
        setting: Setting,
    ) -> None:
        self._setting = setting
        pairs = match(_functions_in(baseline), _functions_in(subject), setting.diffs)
        self._before = _SideProfile(baseline, {it.before: it for it in pairs})
        self._after = _SideProfile(subject, {it.after: it for it in pairs})
        self._owned: defaultdict[MatchedFunction, list[float]] = defaultdict(lambda: [0, 0])
        for index, side in enumerate((self._before, self._after)):
            for path, part in side.parts.items():
                self._owned[self._owner(path)][index] += part
        self._ratio = self._sharpened(ratio, interval)

    def functions(self) -> list[FunctionShare]:
        """Lists those whose difference is notable and beyond chance, the largest share first."""
        ratio, found = self._ratio, []
        for pair, (before, after) in self._owned.items():
            difference = ratio * after - before
            error = math.hypot(ratio * self._after.error(after), self._before.error(before))
            if abs(difference) > max(_STANDARD_ERRORS * error, SMALLEST_SHARE * abs(ratio - 1)):
                found.append((difference / (ratio - 1), pair))
        largest = sorted(found, key=lambda it: -abs(it[0]))[:MOST_FUNCTIONS]
        return [self._row(*it) for it in sorted(largest, key=lambda it: -it[0])]

    def flame(self) -> Flame:
        nodes: dict[Path, Flame] = {(): Flame(function="all", place="", changed=False)}
        for path, before, after in self._times():
            for depth in range(len(path) + 1):
                if (node := nodes.get(path[:depth])) is None:
                    pair = path[depth - 1]
                    place = f"{self._file_of(pair)}:{pair.shown.line}"
                    node = Flame(function=pair.shown.name, place=place, changed=pair.changed)
                    nodes[path[:depth]] = node
                    nodes[path[: depth - 1]].children.append(node)
                node.time += after
                node.baseline_time += before
                node.width += max(before, after)
        return nodes[()]

    def _times(self) -> list[tuple[Path, float, float]]:
        before, after = self._before.parts, self._after.parts
        return [(it, before.get(it, 0), self._ratio * after.get(it, 0)) for it in before | after]

    def _owner(self, path: Path) -> MatchedFunction:
        """Charges a library's time to its caller, since both sides have the same library.

        Two implementations differ anyway, so for them the library's function says more.
        """
        setting = self._setting
        origins = ("own",) if setting.share_packages else ("own", "installed")
        last = max((at for at, it in enumerate(path) if it.shown.origin in origins), default=-1)
        if last < (0 if setting.are_revisions else 1) and last + 1 < len(path):
            last += 1
        return path[last] if path else _ITSELF

    def _sharpened(self, ratio: float, interval: tuple[float, float]) -> float:
        """Refines the ratio within its interval, by the functions that do the same work on both.

        A gate stops as soon as it can decide, and an error in its ratio would seem to be theirs.
        """
        alike = [
            parts
            for pair, parts in self._owned.items()
            if not pair.changed and self._before.calls(pair) == self._after.calls(pair)
        ]
        before, after = (sum(parts[side] for parts in alike) for side in (0, 1))
        if not (before and after):
            return ratio
        low, high = map(math.log, interval)
        theirs = math.log(before / after)
        if not low < theirs < high:  # their data has changed
            return ratio
        error = math.hypot(self._before.error(before) / before, self._after.error(after) / after)
        weights = error**2, ((high - low) / 4) ** 2  # each by the other's variance
        return math.exp(fmean((math.log(ratio), theirs), weights))

    def _row(self, share: float, pair: MatchedFunction) -> FunctionShare:
        return FunctionShare(
            function=pair.shown.name,
            file=self._file_of(pair),
            line=pair.shown.line,
            share=round(share, 3),
            calls=self._after.calls(pair),
            baseline_calls=self._before.calls(pair),
            changed=pair.changed,
            changed_caller=None if pair.changed else self._changed_caller(pair),
        )

    def _changed_caller(self, pair: MatchedFunction) -> str | None:
        """Names the nearest changed caller under which most of a function's difference lies."""
        under: defaultdict[MatchedFunction | None, float] = defaultdict(float)
        for path, before, after in self._times():
            if pair in path and self._owner(path) == pair:
                callers = reversed(path[: path.index(pair)])
                under[next((it for it in callers if it.changed), None)] += after - before
        sign = math.copysign(1, sum(under.values()))
        caller = max(under, key=lambda it: sign * under[it], default=None)
        return caller.shown.name if caller else None

    def _file_of(self, pair: MatchedFunction) -> str:
        return pair.shown.file.removeprefix(self._setting.root.rstrip("/") + "/")


def _functions_in(profiles: Iterable[Profile]) -> set[Function]:
    return {function for profile in profiles for function in profile.functions}
