"""Selects by a `-k` expression among benchmarks that pytest doesn't collect."""

import ast
import re
from collections.abc import Callable

from metewand_daemon.errors import UsageError

_SYNTAX = "and", "or", "not", "(", ")"
# A word may end in asv's parameters, so that a name can be pasted as it was printed.
_PARAMETERS = r"\((?:[^()]|\([^()]*\))*\)"
_TOKEN = re.compile(rf"[()]|(?:and|or|not)(?=\()|[^\s()]+(?:{_PARAMETERS})?")


def matcher(expression: str) -> Callable[[str], bool]:
    """Returns the test for a name. Each word is true if the name has it, whatever its case."""
    tokens = _TOKEN.findall(expression)
    source = " ".join(it if it in _SYNTAX else f"{it.lower()!r} in name" for it in tokens)
    try:
        tree = ast.parse(source or "True", mode="eval")
        if any(isinstance(node, ast.Call | ast.Tuple) for node in ast.walk(tree)):
            raise SyntaxError
    except SyntaxError:
        raise UsageError(
            f'-k "{expression}" is no expression. Join parts of names with `and`, `or` and `not`, '
            'as in -k "parse and not slow".'
        ) from None
    code = compile(tree, "-k", "eval")
    return lambda name: bool(eval(code, {"name": name.lower()}))
