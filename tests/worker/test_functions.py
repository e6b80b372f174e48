import functools
import json
import math
import os.path
import random

import numpy as np
import pytest

from metewand_worker.loading import importer
from metewand_worker.loading.references import UnsendableFunction, refer


@functools.cache
def decorated():
    pass


class Holder:
    @staticmethod
    def static():
        pass

    def __call__(self):
        pass


def closure():
    def inner():
        pass

    return inner


def defined_in(namespace):
    exec("def closure(): pass", namespace)
    return namespace["closure"]


@pytest.mark.parametrize(
    "function",
    [
        closure,
        decorated,
        Holder,
        Holder.static,
        math.sqrt,
        len,
        str.upper,
        os.path.join,
        json.dumps,
        np.sum,
        np.sqrt,
    ],
)
def test_a_reference_leads_back_to_its_function(function):
    assert importer.load(refer(function)) is function


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: 1, "A lambda.*top level"),
        (closure(), "closure.*top level"),
        (random.randint, "bound method"),
        ([].append, "bound method"),
        (functools.partial(len, []), "Submit its function and its arguments"),
        (Holder(), "An instance of Holder"),
        ([], "list is not a function"),
        (defined_in({"__name__": "cell"}), "no source file.*Move it to a .py file"),
        (defined_in({"__name__": __name__}), "redefined"),
    ],
)
def test_what_no_worker_could_find_is_refused_with_the_way_out(function, message):
    with pytest.raises(UnsendableFunction, match=message):
        refer(function)
