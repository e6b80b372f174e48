"""Parses YAML into plain data that remembers its lines.

The values are built from the parser's events, so a document that is too deep, or whose aliases
multiply, is refused at the line where it passes the limit and before anything is expanded.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from metewand_daemon.planning.faults import KeyPath
from metewand_daemon.planning.limits import (
    MAX_ALIASED_CHARACTERS,
    MAX_ALIASED_VALUES,
    MAX_NESTING,
)
from metewand_worker.values.fields import show

# YAML 1.2's core schema, and thousands grouped as in Python. ruamel's own resolver adds dates.
_CONSTANTS = (
    dict.fromkeys(["", "~", "null", "Null", "NULL"])
    | dict.fromkeys(["true", "True", "TRUE"], True)
    | dict.fromkeys(["false", "False", "FALSE"], False)
)
_INTEGER = re.compile(r"[-+]?([0-9]+|[1-9][0-9]{0,2}(_[0-9]{3})+)")
_BASED_INTEGER = re.compile(r"0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NON_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")

_CORE_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "null": type(None),
    "seq": list,
    "map": dict,
}


class BadYaml(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class Node:
    value: Any
    line: int
    text: str = ""  # a scalar as it was written
    children: dict[str | int, tuple[int, "Node"]] = field(default_factory=dict)  # with their lines
    # With every alias written out:
    values: int = 1
    characters: int = 0
    depth: int = 0

    def find(self, path: KeyPath) -> tuple[int, "Node"]:
        """Gives the line and the node at the path, or as far along it as the document goes."""
        line, node = self.line, self
        for step in path:
            if step not in node.children:
                break
            line, node = node.children[step]
        return line, node


def parse(data: bytes) -> Node:
    return _Builder(_events(data)).document()


def _events(data: bytes) -> Iterator[Any]:
    line = 1
    try:
        for event in YAML(typ="safe", pure=True).parse(data):
            line = _line(event)
            yield event
    except MarkedYAMLError as error:
        raise _syntax_error(error, data) from None
    except (AssertionError, ValueError, OverflowError):  # how ruamel meets these two
        raise BadYaml(line, "invalid YAML: a bad %YAML version or \\U escape follows.") from None
    except ReaderError as error:
        if error.encoding == "unicode":  # decoded, so the position counts characters
            line = data.decode(errors="replace").count("\n", 0, error.position) + 1
            raise BadYaml(line, f"YAML allows no character U+{error.character:04X}.") from None
        line = data.count(b"\n", 0, error.position) + 1
        raise BadYaml(line, "this line is not valid UTF-8. Save the file as UTF-8.") from None


def _syntax_error(error: MarkedYAMLError, data: bytes) -> BadYaml:
    line = (error.problem_mark or error.context_mark).line + 1
    if "'\\t'" in str(error.problem):
        return BadYaml(line, "a tab can't stand here in YAML. Use spaces.")
    # One that follows a key's colon hides that key, and the parser notices on the next line.
    for number, text in enumerate(data.splitlines()[:line], start=1):
        if number >= line - 1 and "\N{NO-BREAK SPACE}".encode() in text:
            return BadYaml(number, "this line has a no-break space (U+00A0). Use a plain space.")
    message = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return BadYaml(line, f"{message}.")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _resolve(text: str, line: int) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        try:
            return int(text)
        except ValueError:
            raise BadYaml(line, f"{show(text)} is far beyond the safe integers.") from None
    if _BASED_INTEGER.fullmatch(text):
        return int(text, 0)
    if _NON_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else text


class _Builder:
    def __init__(self, stream: Iterator[Any]) -> None:
        self._events = stream
        self._anchors: dict[str, Node] = {}
        self._aliased_values = 0
        self._aliased_characters = 0

    def document(self) -> Node:
        root = None
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if root and node.value is not None:
                    raise BadYaml(_line(event), "a second document starts here. Keep only one.")
                root = node if node.value is not None else root
        if root is None:
            raise BadYaml(1, "the manifest is empty. `metewand init` writes one to start from.")
        return root

    def _node(self, event: Any, level: int) -> Node:
        if isinstance(event, events.AliasEvent):
            return self._alias(event, level)
        if isinstance(event, events.ScalarEvent):
            node = self._scalar(event)
        else:
            self._check_nesting(level + 1, event)
            self._anchors.pop(event.anchor, None)
            is_mapping = isinstance(event, events.MappingStartEvent)
            node = (self._mapping if is_mapping else self._sequence)(_line(event), level + 1)
            for key, (_, child) in node.children.items():
                node.values += child.values
                node.characters += child.characters + len(str(key))
                node.depth = max(node.depth, child.depth + 1)
        self._check_tag(event, node)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _check_nesting(self, depth: int, event: Any) -> None:
        if depth > MAX_NESTING:
            raise BadYaml(_line(event), f"the nesting is past the limit of {MAX_NESTING} levels.")

    def _check_tag(self, event: Any, node: Node) -> None:
        if event.tag in (None, "!"):
            return
        wanted = _TAGGED_TYPES.get(event.tag.removeprefix(_CORE_TAG))
        if wanted is not type(node.value) and (wanted, type(node.value)) != (float, int):
            tag = show(event.tag.replace(_CORE_TAG, "!!"))
            raise BadYaml(node.line, f"the tag {tag} can't be used here. Write a plain value.")

    def _alias(self, event: Any, level: int) -> Node:
        node = self._anchors.get(event.anchor)
        if node is None:
            raise BadYaml(
                _line(event),
                f"the alias {show('*' + event.anchor)} has no complete anchor above it. "
                "If it is a glob, put it in quotes.",
            )
        self._check_nesting(level + node.depth, event)
        self._aliased_values += node.values
        self._aliased_characters += node.characters
        if (
            self._aliased_values > MAX_ALIASED_VALUES
            or self._aliased_characters > MAX_ALIASED_CHARACTERS
        ):
            raise BadYaml(
                _line(event),
                f"alias expansion is past the limit of {MAX_ALIASED_VALUES:,} values or "
                f"{MAX_ALIASED_CHARACTERS:,} characters.",
            )
        return node

    def _scalar(self, event: Any) -> Node:
        line = _line(event)
        try:  # JSON, which is YAML too, escapes an emoji as two surrogates
            text = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise BadYaml(line, f"{show(event.value)} has half of a surrogate pair.") from None
        is_text = event.tag in ("!", _CORE_TAG + "str") or (event.style and not event.tag)
        return Node(text if is_text else _resolve(text, line), line, text, characters=len(text))

    def _sequence(self, line: int, level: int) -> Node:
        node = Node([], line, depth=1)
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            item = self._node(event, level)
            node.children[len(node.value)] = _line(event), item
            node.value.append(item.value)
        return node

    def _mapping(self, line: int, level: int) -> Node:
        node = Node({}, line, depth=1)
        written: dict[str, int] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            key, here = self._node(event, level), _line(event)
            if key.depth:
                raise BadYaml(here, "a key must be text, not a list or a mapping.")
            if key.text in written:
                first = written[key.text]
                raise BadYaml(here, f"duplicate key {show(key.text)}, first used on line {first}.")
            written[key.text] = here
            item = self._node(next(self._events), level)
            if key.text == "<<" and not getattr(event, "style", None):
                self._merge(node, item, here)
            else:
                node.children[key.text] = here, item
        node.value = {key: child.value for key, (_, child) in node.children.items()}
        return node

    def _merge(self, node: Node, merged: Node, line: int) -> None:
        """Applies `<<`. The mapping's own keys win, and then the earlier merged mappings'."""
        is_list = isinstance(merged.value, list)
        for source in [child for _, child in merged.children.values()] if is_list else [merged]:
            if not isinstance(source.value, dict):
                raise BadYaml(line, "<< merges a mapping, or a list of mappings.")
            for key, child in source.children.items():
                node.children.setdefault(key, child)
