"""The statistics: a ratio of mean costs and its interval, on a logarithmic scale.

Student's interval is too narrow on the side of a rare, large cost, since a run that saw one such
call might as well have seen four. So each cost is split in two. The ordinary part gets Student's
interval. The excess of the outliers is counted as rare events, and gets a binomial one. The
ratio itself includes both parts in full.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

from metewand_daemon.analysis.distributions import fisher_quantile, student_quantile

ERROR_RATE = 0.05
OUTLIER_DISTANCE = 4  # median absolute deviations, which is 2.7 standard deviations if normal
SHARED_SLOWDOWN = 2  # what a machine may plausibly do to both sides of a block, as a factor

Costs = tuple[float, float]  # the subject's and the baseline's


class Excess(NamedTuple):
    """What one side's outliers cost beyond the ordinary, as shares of all its ordinary cost."""

    shares: Sequence[float] = ()  # one for each unit that is an outlier
    largest: float = 0  # of these, or of any one block

    def plus(self, other: "Excess") -> "Excess":
        return Excess([*self.shares, *other.shares], max(self.largest, other.largest))

    @property
    def log_factor(self) -> float:
        return math.log1p(sum(self.shares))


class RatioEstimate(NamedTuple):
    """The logarithm of a ratio of means, with what its interval needs."""

    center: float
    variance: float  # of the ordinary part
    freedom: float  # the degrees of freedom of that variance
    excess: Excess = Excess()
    base_excess: Excess = Excess()
    skew: float = 0  # of the ordinary part's mean

    def bounds(self, error_rate: float, allow_for_skew: bool = False) -> tuple[float, float]:
        """Return the interval that misses the truth at most this often.

        A sample that lacks its long tail has both a low mean and a small spread. The allowance for
        that is the first term of Cornish and Fisher's series, on the side of that tail only.
        """
        tail = error_rate / 2
        quantile = student_quantile(self.freedom, tail)
        lean = allow_for_skew * self.skew * (2 * quantile**2 + 1) / 6
        leans = (min(max(0, each), quantile) for each in (-lean, lean))  # beyond, the series fails
        down, up = (math.sqrt(self.variance) * (quantile + each) for each in leans)
        below = self._reach(self.center, down, self.excess, self.base_excess, tail)
        above = self._reach(-self.center, up, self.base_excess, self.excess, tail)
        return self.center - below, self.center + above

    def width(self) -> float:
        low, high = self.bounds(ERROR_RATE)
        return high - low

    def rests_on_outliers(self) -> bool:
        """Say whether the outliers make up most of the interval's width."""
        return self.width() > 2 * RatioEstimate(self.center, self.variance, self.freedom).width()

    def is_significant(self, error_rate: float) -> bool:
        low, high = self.bounds(error_rate)
        return not low <= 0 <= high

    def _reach(
        self, center: float, margin: float, own: Excess, other: Excess, tail: float
    ) -> float:
        """Say how much better one side may be than it seemed, by the stronger of two arguments.

        One leaves its outliers out, since they can only add to its cost. The other counts them,
        but allows that the other side has the like and was lucky. In both, independent doubts
        add as squares (Zou and Donner's method).
        """
        # Beside a dearer side's ordinary cost, the same outliers are a smaller share.
        scale = min(1, math.exp(center + other.log_factor - own.log_factor))
        fewer = self._count_error(own, 0, tail)
        more = self._count_error(other, other.largest, 1 - tail)
        more_of_either = self._count_error(other, max(other.largest, scale * own.largest), 1 - tail)
        left_out = own.log_factor + math.hypot(margin, more)
        return min(left_out, math.hypot(margin, fewer, more_of_either))

    def _count_error(self, seen: Excess, one_more: float, level: float) -> float:
        """Say how far a side's log cost moves if its outliers' frequency is at this quantile.

        With outliers of one size, this is Clopper and Pearson's bound on their odds. Several sizes
        are matched by mean and variance, and an upper bound adds `one_more` outlier of the largest
        size, both as in Fay and Feuer's interval for weighted counts.
        """
        sizes = [*seen.shares, one_more]
        if not (total := sum(sizes)):
            return 0
        outliers = total**2 / sum(size**2 for size in sizes)
        others = max(1, self.freedom + 1 - len(seen.shares))
        factor = fisher_quantile(2 * outliers, 2 * others, level)
        return math.log1p(total * factor) - seen.log_factor


def ratio_of_means(units: Sequence[Sequence[Costs]]) -> RatioEstimate:
    """Estimate the ratio from two or more independent units, each of one or more blocks.

    The units' ordinary parts weigh alike, as a unit's blocks share its offsets. An excess counts
    for every block that had it.
    """
    means, blocks = [_means(unit) for unit in units], [block for unit in units for block in unit]
    ordinary, ordinary_blocks = _cap_levels(_cap_ratios(means), units), _cap_ratios(blocks)

    def excess_of(side: int) -> Excess:
        rows = list(zip(means, ordinary, map(len, units), strict=True))
        total = math.fsum(part[side] * size for _, part, size in rows)
        shares = [(mean[side] - part[side]) * size / total for mean, part, size in rows]
        # A unit's other blocks may dilute a slow call, so that the unit is no outlier.
        worst = max(a[side] - b[side] for a, b in zip(blocks, ordinary_blocks, strict=True))
        return Excess([share for share in shares if share], max(*shares, worst / total))

    excess, base_excess = excess_of(0), excess_of(1)
    center = log_ratio(ordinary) + excess.log_factor - base_excess.log_factor
    variance, skew = _jackknife(ordinary)
    return RatioEstimate(center, variance, len(units) - 1, excess, base_excess, skew)


def _jackknife(units: Sequence[Costs]) -> tuple[float, float]:
    """Return the variance and the skewness of the logarithm of these units' ratio of means."""
    count, (mean, base_mean) = len(units), _means(units)
    without_one = [math.log((count * mean - a) / (count * base_mean - b)) for a, b in units]
    middle = fmean(without_one)
    second, third = (fmean([(middle - it) ** power for it in without_one]) for power in (2, 3))
    variance = (count - 1) * second
    variance *= (count + 1) / count  # since letting the values choose the caps flatters it
    skew = third / second**1.5 * math.sqrt(count - 1) / max(1, count - 2) if second else 0
    return variance, skew


def _cap_ratios(means: Sequence[Costs]) -> list[Costs]:
    """Lower the dearer side of each unit whose ratio is unusual."""
    lowest, highest = _usual_range([cost / base for cost, base in means])
    return [(min(cost, base * highest), min(base, cost / lowest)) for cost, base in means]


def _cap_levels(means: Sequence[Costs], units: Sequence[Sequence[Costs]]) -> list[Costs]:
    """Lower both sides of each unit in which they may have had slow calls by coincidence.

    It is none if the unit has several blocks and all are slow, as with a hard seed.
    """
    levels = [geometric_mean(mean) for mean in means]
    ceiling = max(_usual_range(levels)[1], SHARED_SLOWDOWN * median(levels))
    capped = []
    for (cost, base), level, unit in zip(means, levels, units, strict=True):
        is_shared = len(unit) > 1 and min(map(geometric_mean, unit)) > level / SHARED_SLOWDOWN
        kept = 1 if is_shared else min(1, ceiling / level)
        capped.append((cost * kept, base * kept))
    return capped


def _usual_range(values: Sequence[float]) -> tuple[float, float]:
    logs = [math.log(value) for value in values]
    middle = median(logs)
    reach = OUTLIER_DISTANCE * median(abs(each - middle) for each in logs)
    return math.exp(middle - reach), math.exp(middle + reach)


def _means(blocks: Sequence[Costs]) -> Costs:
    return fmean([cost for cost, _ in blocks]), fmean([base for _, base in blocks])


def log_ratio(blocks: Sequence[Costs]) -> float:
    cost, base = _means(blocks)
    return math.log(cost / base)


def quotient(one: RatioEstimate, other: RatioEstimate) -> RatioEstimate:
    """Divide one estimate by an independent one."""
    return with_variance_of(one, other)._replace(
        center=one.center - other.center,
        excess=one.excess.plus(other.base_excess),
        base_excess=one.base_excess.plus(other.excess),
    )


def with_variance_of(one: RatioEstimate, other: RatioEstimate) -> RatioEstimate:
    """Add another estimate's variance to one's own, with Welch's degrees of freedom."""
    variance = one.variance + other.variance
    doubt = one.variance**2 / one.freedom + other.variance**2 / other.freedom
    return one._replace(variance=variance, freedom=variance**2 / doubt if doubt else 1.0)


def allow_for_sharing(
    estimate: RatioEstimate, shares: Sequence[Mapping[Hashable, float]]
) -> RatioEstimate:
    """Widen an estimate whose values were not all measured by processes of their own.

    `shares[i][p]` is the weight that process `p` has in value `i`. Each process has an offset that
    all of its measurements share. Ten values can't tell how much of their scatter is such offsets,
    so this takes the worst case, that all of it is. Their covariance is then a multiple of
    C = shares · sharesᵀ, which gives both the bias of the usual variance and, by Satterthwaite's
    rule, its degrees of freedom. Where nothing is shared, nothing changes.
    """
    count = len(shares)
    by_process: defaultdict[Hashable, dict[Hashable, float]] = defaultdict(dict)
    for index, row in enumerate(shares):
        for process, share in row.items():
            by_process[process][index] = share
    totals = {process: sum(column.values()) for process, column in by_process.items()}
    row_sums = [sum(share * totals[process] for process, share in row.items()) for row in shares]
    total = sum(row_sums)

    # The traces of MC and (MC)², where M subtracts the mean.
    scatter = sum(share**2 for row in shares for share in row.values()) - total / count
    scatter_squared = (
        _squared_gram_norm(shares, list(by_process.values()))
        - 2 * sum(row_sum**2 for row_sum in row_sums) / count
        + (total / count) ** 2
    )
    return estimate._replace(
        variance=estimate.variance * (total / count) / (scatter / (count - 1)),
        freedom=max(1.0, scatter**2 / scatter_squared),
    )


def _squared_gram_norm(*layouts: Sequence[Mapping[Hashable, float]]) -> float:
    """Return the trace of C², from a sparse matrix's rows or columns, whichever is cheaper."""
    vectors = min(layouts, key=lambda layout: sum(len(vector) ** 2 for vector in layout))
    gram: defaultdict[Hashable, float] = defaultdict(float)
    for vector in vectors:
        for (first, left), (second, right) in product(vector.items(), repeat=2):
            gram[first, second] += left * right
    return sum(entry**2 for entry in gram.values())


def shares_of(processes: Sequence[Hashable]) -> dict[Hashable, float]:
    """Return each process's weight in the mean of the measurements that these processes made."""
    return {process: uses / len(processes) for process, uses in Counter(processes).items()}
