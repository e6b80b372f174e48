"""The statistics: a trimmed mean with a Student interval, on the scale of log time."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from statistics import fmean, median
from typing import NamedTuple

OUTLIER_DISTANCE = 6  # median absolute deviations, which is four standard deviations if normal
MAX_TRIMMED = 0.2  # from each end
MIN_TO_TRIM = 7


class Estimate(NamedTuple):
    center: float
    variance: float  # of the center
    freedom: float  # the degrees of freedom of that variance

    def margin(self, error_rate: float) -> float:
        """Half the width of the interval that misses the truth this often."""
        from scipy.special import stdtrit  # loads several times faster than scipy.stats

        return -float(stdtrit(self.freedom, error_rate / 2)) * math.sqrt(self.variance)


def trimmed_mean(values: Sequence[float]) -> Estimate:
    """The mean of two or more independent values, trimmed just enough to lose their outliers.

    So a stalled attempt or two can't hide a real difference, and clean values all count. The
    variance is Tukey and McLaughlin's, which is Student's when nothing is cut.
    """
    ordered, count = sorted(values), len(values)
    may_trim = count >= MIN_TO_TRIM
    cut = min(_outliers_at_one_end(ordered), int(MAX_TRIMMED * count)) if may_trim else 0
    kept = ordered[cut : count - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    middle, freedom = fmean(winsorized), len(kept) - 1
    variance = math.fsum((value - middle) ** 2 for value in winsorized) / (len(kept) * freedom)
    # Letting the values choose the cut flatters the variance: for ten normal values, a 95%
    # interval would miss about 6% of the time. These two factors bring that back under 5%.
    if may_trim:
        variance *= (count + 1) / count
    if cut:
        variance *= len(kept) / freedom
    return Estimate(fmean(kept), variance, freedom)


def _outliers_at_one_end(values: Sequence[float]) -> int:
    middle = median(values)
    reach = OUTLIER_DISTANCE * median(abs(value - middle) for value in values)
    return max(
        sum(value < middle - reach for value in values),
        sum(value > middle + reach for value in values),
    )


def allow_for_sharing(estimate: Estimate, shares: Sequence[Mapping[Hashable, float]]) -> Estimate:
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
    kept_freedom = estimate.freedom / (count - 1)
    return Estimate(
        estimate.center,
        estimate.variance * (total / count) / (scatter / (count - 1)),
        max(1.0, kept_freedom * scatter**2 / scatter_squared),
    )


def _squared_gram_norm(*layouts: Sequence[Mapping[Hashable, float]]) -> float:
    """The trace of C², which a sparse matrix's rows and its columns both give: take the cheaper."""
    vectors = min(layouts, key=lambda layout: sum(len(vector) ** 2 for vector in layout))
    gram: defaultdict[Hashable, float] = defaultdict(float)
    for vector in vectors:
        for (first, left), (second, right) in product(vector.items(), repeat=2):
            gram[first, second] += left * right
    return sum(entry**2 for entry in gram.values())


def weighted_sum(*terms: tuple[float, Estimate]) -> Estimate:
    """Combine independent estimates, with Welch's degrees of freedom."""
    parts = [(weight**2 * term.variance, term.freedom) for weight, term in terms]
    variance = sum(part for part, _ in parts)
    doubt = sum(part**2 / freedom for part, freedom in parts)
    center = sum(weight * term.center for weight, term in terms)
    return Estimate(center, variance, variance**2 / doubt if doubt else 1.0)


def shares_of(processes: Sequence[Hashable]) -> dict[Hashable, float]:
    """Each process's weight in the mean of the measurements that these processes made."""
    return {process: uses / len(processes) for process, uses in Counter(processes).items()}
