import math
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest

from metewand_daemon.analysis.equality import are_equal


class Plain:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    ("one", "same", "different"),
    [
        (sum([0.1] * 10), 1, 1.0001),
        ([math.nan, {"a": 1}], (math.nan, OrderedDict(a=1.0)), [math.nan, {"b": 1}]),
        (np.arange(3.0), [0, 1, 2], np.arange(4.0)),
        ({"k": np.eye(2)}, {"k": np.eye(2, dtype=int)}, {"k": np.ones((2, 2))}),
        (pd.DataFrame({"a": [1, 2]}), pd.DataFrame({"a": [1.0, 2]}), pd.DataFrame({"b": [1, 2]})),
        (Plain(0.1 + 0.2), Plain(0.3), Plain("0.3")),
        (None, None, []),
        (10**30, 10**30, 10**30 + 1),
        (len, len, min),
        ({1, 2}, frozenset({2, 1}), [1, 2]),
    ],
)
def test_answers_are_equal_apart_from_rounding_and_containers(one, same, different):
    assert are_equal(one, same) and are_equal(same, one)
    assert not are_equal(one, different) and not are_equal(different, one)
