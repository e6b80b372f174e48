import functools
import json
import math
import os.path
import random

import numpy as np
import pytest

from metewand_worker.loading import importer
from metewand_worker.loading.references import leading_arguments, refer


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
    ("function", "name"),
    [
        (lambda: 1, "<lambda>"),
        (closure(), "closure.<locals>.inner"),
        (random.randint, "Random.randint"),
        ([].append, "list.append"),
        (functools.partial(len, []), "len"),
        (Holder(), "Holder"),
        (defined_in({"__name__": "cell"}), "closure"),
        (defined_in({"__name__": __name__}), "closure"),
    ],
)
def test_what_no_worker_could_find_travels_as_an_argument_under_its_name(function, name):
    reference = refer(function)
    assert (reference.name, leading_arguments(reference, function)) == (name, (function,))
