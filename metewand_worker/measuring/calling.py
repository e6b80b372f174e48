"""The ways to call an implementation: with its data, with nothing, as a task or as a statement."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from metewand_worker.link.messages import Measure, Statement, TaskCall
from metewand_worker.loading import importer
from metewand_worker.loading.sources import PICKLED
from metewand_worker.measuring.failures import blamed_on
from metewand_worker.measuring.stopwatch import Arguments
from metewand_worker.values import spill


class Methods(NamedTuple):
    """An implementation's callables. A plain function is an `execute` without an instance."""

    execute: Callable[..., Any]
    instance: object = None
    prepare: Callable[..., Any] | None = None
    result: Callable[..., Any] | None = None
    reset: Callable[..., Any] | None = None
    make_inputs: Callable[[], Arguments] | None = None  # in place of the data and the context
    execute_each: Callable[[Iterable[Arguments]], None] | None = None  # in a loop of its own


def for_order(methods: Methods, order: Measure) -> Methods:
    """Adapts the loaded callables to what the order gives them."""
    match order.call:
        case Statement() as statement:
            from metewand_worker.measuring.statements import CompiledStatement

            with blamed_on("setup_failure"):
                it = CompiledStatement(statement)
            return Methods(it.run_once, make_inputs=it.make_inputs, execute_each=it.run_for_each)
        case TaskCall() as call:
            return Methods(operator.call, make_inputs=lambda: _task_inputs(call, order))
    if not order.has_data and _needs_no_arguments(methods.prepare or methods.execute):
        return methods._replace(make_inputs=tuple)
    return methods


def attributes_of(owner: object) -> dict[str, Any]:
    """Returns an instance's attributes, those in slots too."""
    state: Any = object.__getstate__(owner)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, {})
    return {**(in_dict or {}), **in_slots}


def _task_inputs(call: TaskCall, order: Measure) -> Arguments:
    """Gives a function and its arguments. One that travels is among them, with what it captured."""
    function = importer.load(call.function)
    positional, keywords = spill.unpack(order.data)
    if call.function.module == PICKLED:
        function, *positional = positional
    if type(function) is functools.partial and not (function.args or function.keywords):
        function = function.func
    return functools.partial(function, **keywords) if keywords else function, *positional


def _needs_no_arguments(function: Callable[..., Any]) -> bool:
    import inspect

    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    except ValueError:  # compiled code, which has no use for a context
        pass
    return True
