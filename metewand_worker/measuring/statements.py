"""Compiles a statement of `timeit` into a loop, in which its set-up's names are locals.

Every loop starts from what the set-up made. Names that the statement assigns are bound again here.
If it changes an object, `TimedCalls` notices, and runs the set-up again off the clock.
"""

import ast
import gc
import itertools
import linecache
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from metewand_worker.link.messages import Statement
from metewand_worker.measuring.stopwatch import Arguments

_SET_UP = "def setup(_metewand_locals=locals):\n ...\n return _metewand_locals()"
_LOOP = "def statement(_metewand_loops, {parameters}):\n for {target} in _metewand_loops: ..."


class CompiledStatement:
    """Runs a set-up for the values that its statement uses, and the statement on those."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        # The standard module's globals, which `-s 'gc.enable()'` and the like rely on.
        modules = {it.__name__: it for it in (gc, itertools, sys, time)}
        self._globals: dict[str, Any] = {"__name__": "__timeit__", **modules}
        self._set_up = self._compile(_SET_UP, statement.setup, "<setup>")
        made = self._set_up()

        nodes = list(ast.walk(ast.parse(statement.source)))
        self._names = sorted(made.keys() & {it.id for it in nodes if isinstance(it, ast.Name)})
        names = "".join(f"{name}, " for name in self._names)
        self._on_the_same = self._compile_loop(parameters=names, target="_metewand_loop")
        self._on_each = self._compile_loop(parameters="", target=f"({names})")
        own = self._compile_loop(parameters="", target="_metewand_loop").__code__
        self._assigns = not {*own.co_varnames, *own.co_cellvars}.isdisjoint(self._names)

        self._values = tuple(made[name] for name in self._names)
        self._is_unused = True
        # All that the set-ups made for loops to come, such as a temporary directory's owner.
        self._alive, self._has_looped = [made], False

    def make_inputs(self) -> Arguments:
        """Gives values that no loop has seen. Those that loops are to share are no inputs."""
        if self._statement.is_set_up_once:
            return ()
        if not self._is_unused:
            if self._has_looped:  # never two large sets at once
                self._values, self._alive, self._has_looped = (), [], False
            self._alive.append(made := self._set_up())
            self._values = tuple(made[name] for name in self._names)
        self._is_unused = False
        return self._values

    def run_once(self, *inputs: Any) -> None:
        self._has_looped = True
        self._on_the_same((None,), *self._values)

    def run_for_each(self, calls: Iterable[Arguments]) -> None:
        """Loops once for each of `calls`, which is a list of fresh inputs or repeats the last."""
        self._has_looped = True
        if not self._statement.is_set_up_once and (self._assigns or isinstance(calls, list)):
            self._on_each(calls)
        else:
            self._on_the_same(calls, *self._values)

    def _compile_loop(self, **blanks: str) -> Callable[..., Any]:
        return self._compile(_LOOP.format(**blanks), self._statement.source, "<statement>")

    def _compile(self, template: str, source: str, file: str) -> Callable[..., Any]:
        """Gives the template's function, with the source in place of its `...`."""
        module = ast.parse(template)
        for node in ast.walk(module):  # so that no line of the template counts in a traceback
            vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
        holder: Any = module.body[0]
        holder = holder.body[0] if isinstance(holder.body[0], ast.For) else holder
        holder.body[:1] = ast.parse(source, file).body or holder.body[:1]
        linecache.cache[file] = len(source), None, f"{source}\n".splitlines(keepends=True), file
        defined: dict[str, Callable[..., Any]] = {}
        exec(compile(module, file, "exec", dont_inherit=True), self._globals, defined)
        return defined.popitem()[1]
