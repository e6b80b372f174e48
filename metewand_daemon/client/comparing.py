"""`compare`: which of some functions is faster, without a manifest."""

import functools
import reprlib
import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from metewand_daemon.analysis.equality import are_equal
from metewand_daemon.analysis.results import Verdicts
from metewand_daemon.client import tasks
from metewand_daemon.client.builtin_runs import callers_bundle
from metewand_daemon.client.bundle import Bundle
from metewand_daemon.client.client import Client
from metewand_daemon.client.connection import Connection
from metewand_daemon.client.durations import Duration
from metewand_daemon.client.surroundings import Env
from metewand_daemon.errors import UsageError
from metewand_daemon.planning import builtin
from metewand_daemon.planning.manifest import DEFAULT_ENVIRONMENT
from metewand_daemon.protocol.jobs import Interpreter
from metewand_daemon.protocol.run_request import RunRequest, make_request
from metewand_worker.link.messages import TaskCall
from metewand_worker.loading import main_script
from metewand_worker.loading.references import leading_arguments
from metewand_worker.values import UnsupportedValue
from metewand_worker.values.spill import encode_arguments

Functions = dict[str, tasks.Function]


def compare(
    *functions: tasks.Function | Mapping[str, tasks.Function],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    precision: str | None = None,
    budget: Duration | None = None,
    repetitions: int | None = None,
    env: Env = None,
    client: Client | None = None,
) -> Verdicts:
    """Measures `function(*args, **kwargs)` for each function, until the answer is sure.

    The functions may come as a dict, by name. The first is the baseline. Each is first called once
    as a task: its exception is raised here, and a note says if the results differ.
    """
    named = _by_name(functions)
    if not isinstance(args, tuple):
        raise UsageError("`args` is a tuple of arguments. For a single one, write args=(data,).")
    request = make_request(precision=precision, budget=budget, repetitions=repetitions)
    with nullcontext(client) if client else Client() as client:
        bundle = _bundle(named, args, dict(kwargs or {}), request, client.connect())
        notes = _differences(named, args, kwargs or {}, client, env)
        job = client.run(bundle, env=env, attached=True)
        try:
            for _ in job.event_pages(may_lag=True):
                pass
        except KeyboardInterrupt as stop:
            job.interrupt()
            stop.add_note(f"`Client().job({job.id}).verdicts(wait=False)` has what is known.")
            raise
        verdicts = job.verdicts()
    return replace(verdicts, notes=[*notes, *verdicts.notes])


def _by_name(given: tuple[Any, ...]) -> Functions:
    if len(given) == 1 and isinstance(given[0], Mapping):
        names, functions = [*map(str, given[0])], [*given[0].values()]
    else:
        names, functions = [*map(_name_of, given)], [*given]
    if not functions:
        raise UsageError("compare needs at least one function.")
    for function in functions:
        if not callable(function) and not isinstance(function, str):
            raise UsageError(
                f"A value of type {type(function).__name__} is not a function. Pass each function "
                "itself, uncalled, or one dict of them, with the arguments in args=(...)."
            )
    return dict(zip(builtin.distinct_names(names), map(_sendable, functions), strict=True))


def _sendable(function: tasks.Function) -> tasks.Function:
    """Has a function of a script without a guard travel by value, so that no worker runs that."""
    script = main_script.find()
    is_own = getattr(function, "__module__", None) in main_script.NAMES
    if script and not script.has_guard and is_own and callable(function):
        return functools.partial(function)
    return function


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        keywords = (f"{key}={reprlib.repr(it)}" for key, it in function.keywords.items())
        bound = ", ".join([*map(reprlib.repr, function.args), *keywords])
        return f"{_name_of(function.func)}({bound})"
    if isinstance(function, str):
        return function
    return str(getattr(function, "__name__", type(function).__name__))


def _bundle(
    functions: Functions,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    request: RunRequest,
    connection: Connection,
) -> Bundle:
    """Takes each function and its arguments as a task's are taken."""
    # Twice, since a program's snapshot grows with each function, and all should share the last.
    for _ in range(2):
        taken = {name: tasks.snapshots_for(connection).take(it) for name, it in functions.items()}
    calls, files = {}, {}
    for number, (name, (reference, _)) in enumerate(taken.items()):
        calls[name] = TaskCall(reference, f"arguments-{number}")
        positional = (*leading_arguments(reference, functions[name]), *args)
        files[calls[name].file] = b"".join(encode_arguments(positional, kwargs))
    manifest = builtin.calls_manifest("compare", [*functions], [*files])
    made = callers_bundle(manifest, request, connection, files)
    codes = made.spec.implementations
    for name, (_, snapshot) in taken.items():
        codes[name] = replace(codes[name], sources=snapshot.sources, call=calls[name])
        made.contents.update(snapshot.contents)
    python = None if connection.address.is_remote else sys.executable
    made.spec = replace(made.spec, interpreters={DEFAULT_ENVIRONMENT: Interpreter(python=python)})
    return made.as_requested(request, None)


def _differences(
    functions: Functions, args: tuple[Any, ...], kwargs: Mapping[str, Any], client: Client, env: Env
) -> list[str]:
    """Calls each function once, and says whose result is not the baseline's."""
    (baseline, first), *others = functions.items()
    with client.executor(max_workers=1, env=env) as executor:

        def result_of(function: tasks.Function) -> Any:
            return executor.submit(function, *args, **kwargs).result()

        try:
            expected = result_of(first)
            notes = [
                f"The results differ: {name} returns {_brief(result)}, and {baseline} "
                f"{_brief(expected)}."
                for name, function in others
                if not are_equal(result := result_of(function), expected)
            ]
            if notes and not are_equal(result_of(first), expected):
                notes.append(f"The results of {baseline} also differ from one call to the next.")
        except UnsupportedValue as error:
            return [f"The results were not compared. {error}"] if others else []
    return notes


def _brief(value: Any) -> str:
    return " ".join(reprlib.repr(value).split())
