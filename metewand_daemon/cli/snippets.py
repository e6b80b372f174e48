"""Reads the arguments of `timeit`, and refuses what Python would."""

import re
import warnings
from collections.abc import Sequence

from metewand_daemon.errors import UsageError
from metewand_worker.link.messages import Statement

_GOES_ON = re.compile(r"\s|(elif|else|except|finally)\b")
_IS_UNFINISHED = re.compile("expected an indented block|was never closed|unexpected EOF|triple-q")


def read_statements(
    arguments: Sequence[str], setup_lines: Sequence[str], is_set_up_once: bool
) -> list[Statement]:
    """Makes a statement of each argument, but joins the lines of one that takes several."""
    sources: list[str] = []
    for argument in arguments:
        if sources and (_GOES_ON.match(argument) or _is_unfinished(sources[-1])):
            sources[-1] += f"\n{argument}"
        else:
            sources.append(argument)
    setup = "\n".join(setup_lines)
    for what, source in [("the set-up", setup), *(("a statement", it) for it in sources)]:
        if error := _fault_in(source):
            lines = source.split("\n")
            line = lines[min(getattr(error, "lineno", None) or 1, len(lines)) - 1]
            raise UsageError(f"Syntax error in {what}: {error.args[0]}, in {line.strip()!r}.")
    return [Statement(setup, source, is_set_up_once) for source in sources]


def _is_unfinished(source: str) -> bool:
    return bool(_IS_UNFINISHED.search(str(_fault_in(source))))


def _fault_in(source: str) -> SyntaxError | ValueError | None:
    """Compiles the source alone, so that it can't leave its loop, and then inside a function."""
    import ast

    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<statement>", "exec", dont_inherit=True)
            module = ast.parse("def function(): pass")
            module.body[0].body += ast.parse(source).body  # type: ignore[attr-defined]
            compile(module, "<statement>", "exec", dont_inherit=True)
    except UnicodeEncodeError:
        return ValueError("it is not UTF-8")
    except (SyntaxError, ValueError) as error:
        return error
    return None
