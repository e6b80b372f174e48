"""Student's and Fisher's distributions, from the incomplete beta function.

SciPy has them too, but importing it would cost the daemon a third of a second and 30 MB for good.
"""

import math
from functools import lru_cache
from itertools import count

_TOLERANCE = 1e-10


def student_tail(freedom: float, value: float) -> float:
    """Return the chance that Student's t exceeds a positive value."""
    return math.exp(_log_beta_cdf(freedom / 2, 0.5, math.log(freedom / value**2))) / 2


@lru_cache(1024)
def student_quantile(freedom: float, tail: float) -> float:
    """Return the value that Student's t exceeds with a chance of under a half."""
    return 1 / math.sqrt(fisher_quantile(freedom, 1, 2 * tail))


def fisher_quantile(above: float, below: float, level: float) -> float:
    """Return a quantile of F with these degrees of freedom in its numerator and denominator."""
    if level > 0.5:
        return 1 / fisher_quantile(below, above, 1 - level)
    a, b = above / 2, below / 2
    log_odds, step = math.log(a / b), math.inf
    while abs(step) > math.sqrt(_TOLERANCE):  # Newton's method can't fail on this concave function
        log_cdf = _log_beta_cdf(a, b, log_odds)
        step = (math.log(level) - log_cdf) / math.exp(_log_density(a, b, log_odds) - log_cdf)
        log_odds += step
    return math.exp(log_odds) * b / a


def _log_density(a: float, b: float, log_odds: float) -> float:
    """Return the logarithm of the density of a beta variable's log odds."""
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return a * log_odds - (a + b) * math.log1p(math.exp(log_odds)) - log_beta


def _log_beta_cdf(a: float, b: float, log_odds: float) -> float:
    """Evaluate the continued fraction by Lentz's method, on the side where it converges quickly."""
    if log_odds > math.log((a + 1) / (b + 1)) + _TOLERANCE:
        return math.log1p(-math.exp(_log_beta_cdf(b, a, -log_odds)))
    x = 1 / (1 + math.exp(-log_odds))
    fraction, upper, lower = 1.0, 1.0, 0.0
    for index in count(1):
        half = index // 2
        factor = -(a + half) * (a + b + half) if index % 2 else half * (b - half)
        term = x * factor / ((a + index - 1) * (a + index))
        upper, lower = 1 + term / upper, 1 / (1 + term * lower)
        fraction *= upper * lower
        if abs(upper * lower - 1) < _TOLERANCE:
            break
    return _log_density(a, b, log_odds) - math.log(a * fraction)
