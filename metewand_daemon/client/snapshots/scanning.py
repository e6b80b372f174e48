"""What a Python file imports, told from its text.

Import statements are found by pattern, not by parsing: that is many times quicker, and it copes
with a syntax error, or with syntax that only the worker's newer Python knows.
"""

import ast
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import decode_source

_STATEMENTS = re.compile(
    r"""
    (?=[\#"'fi_]) (?:
        \# [^\n]*
      | \"\"\" (?: [^"\\]++ | \\. | "(?!"") )*+ \"\"\"
      | ''' (?: [^'\\]++ | \\. | '(?!'') )*+ '''
      | " (?: [^"\\\n]++ | \\. )*+ "
      | ' (?: [^'\\\n]++ | \\. )*+ '
      | \b (?: import_module | __import__ ) \( \s* ["'] (?P<literal> [\w.-]+ ) ["']
      | \b (?: from \b (?P<origin> [\w. \t]+? ) \b )? import
        \b [ \t]* (?P<names> \( (?: [^)\#]++ | \#[^\n]* )*+ \) | [\w.,* \t]+ )
    )""",
    re.VERBOSE | re.DOTALL,
)

_PATH_FUNCTIONS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(("join", "joinpath", "Path", "PurePath"), os.path.join),
    **dict.fromkeys(("abspath", "absolute", "normpath", "realpath", "resolve"), os.path.normpath),
    **dict.fromkeys(("str", "fspath", "as_posix"), str),
    "dirname": os.path.dirname,
    "with_name": lambda path, name: os.path.join(os.path.dirname(path), name),
}
_FROM_FILE = "/\0"  # marks the paths that come from `__file__`


def imported_names(source: bytes) -> list[str]:
    """Every module that `source` may import, at any depth. Relative ones start with dots.

    `from a import b` gives "a" and "a.b", since only the files can tell whether b is a module.
    """
    try:
        text = decode_source(source)
    except (SyntaxError, UnicodeDecodeError, LookupError):
        return []  # the worker will report it, as Python does
    names: list[str] = []
    for literal, origin, listed in _STATEMENTS.findall(text.replace("\\\n", " ")):
        if literal:
            names.append(literal)
        elif listed:
            items = re.sub(r"#.*|[()*]", "", listed).split(",")
            members = [item.split()[0] for item in items if item.strip()]
            if package := "".join(origin.split()):
                prefix = package if package.endswith(".") else package + "."
                members = [package, *(prefix + member for member in members)]
            names += members
    return list(dict.fromkeys(names))


def added_directories(source: bytes, path: str) -> list[str]:
    """The directories that the file at `path` makes from `__file__` and puts on `sys.path`."""
    if b"__file__" not in source or not re.search(rb"\bpath\.(insert|append)\(", source):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    known = {"__file__": _FROM_FILE + path}
    found = []
    for node in _in_order(module):
        with suppress(LookupError, TypeError):  # not a path that can be told without running it
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    known[name] = _evaluate(value, known)
                case ast.Call(
                    ast.Attribute(ast.Attribute(_, "path") | ast.Name("path"), "insert" | "append"),
                    [*_, entry],
                ):
                    found.append(os.path.normpath(_evaluate(entry, known)))
    return [entry[len(_FROM_FILE) :] or "/" for entry in found if entry.startswith(_FROM_FILE)]


def _in_order(module: ast.Module) -> Iterator[ast.AST]:
    nodes = [node for node in ast.walk(module) if isinstance(node, ast.stmt | ast.Call)]
    return iter(sorted(nodes, key=lambda node: node.lineno))


def _evaluate(node: ast.expr | None, known: dict[str, str]) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name):
            return known[name]
        case ast.Attribute(_, "pardir"):
            return os.pardir
        case ast.Attribute(inner, "parent"):
            return os.path.dirname(_evaluate(inner, known))
        case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(up))) if up < 100:
            return os.path.normpath(_evaluate(inner, known) + "/.." * (up + 1))
        case ast.BinOp(left, ast.Div(), right):
            return os.path.join(_evaluate(left, known), _evaluate(right, known))
        case ast.BinOp(left, ast.Add(), right):
            return _evaluate(left, known) + _evaluate(right, known)
        case ast.JoinedStr(parts):
            return "".join(_evaluate(part, known) for part in parts)
        case ast.FormattedValue(inner):
            return _evaluate(inner, known)
        case ast.Call(ast.Attribute(owner, name), arguments):
            in_module = ast.unparse(owner) in ("os", "os.path", "path", "osp", "pathlib")
            operands = arguments if in_module else [owner, *arguments]
            return _PATH_FUNCTIONS[name](*(_evaluate(operand, known) for operand in operands))
        case ast.Call(ast.Name(name), arguments):
            return _PATH_FUNCTIONS[name](*(_evaluate(operand, known) for operand in arguments))
    raise LookupError(node)
