"""Splits a command line into words, and refuses the shell syntax that would not be honoured."""

import re
import shlex

from metewand_daemon.errors import UsageError

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_EXPANSION = r"`|\$[\w{(\[$?!#*@-]+"
_IN_DOUBLE_QUOTES = re.compile(rf"\\.|({_EXPANSION})|.", re.DOTALL)

# These are looked for in the line with its quoted characters replaced by NUL.
_ANY_SHELL = re.compile(
    rf"[|&;<>*?()\n]+|{_EXPANSION}|\[\S+\]|(?<!\S)[~#]|^(?:[A-Za-z_]\w*=|!(?!\S))"
)
_NOT_SH = re.compile(r"(?<!\$)\{\S*(?:,|\.\.)\S*\}|&>|\$\0|(?<!\S)\[\[(?!\S)|(?<=\s)\w+=~")


def words_of(command: str, shell: bool) -> list[str]:
    """Returns the program and its arguments. With `shell`, the program is `sh`."""
    line = command.lstrip().rstrip("\n")
    if not line:
        raise UsageError("A command is empty.")
    unquoted = _QUOTED.sub(_hide, line)
    if found := _NOT_SH.search(unquoted):
        raise UsageError(
            f"{command!r} has {line[found.start() : found.end()]!r}, which `sh` doesn't read as "
            f"bash does. Quote it to pass it on as it is, or ask for bash: "
            f"{shlex.quote(shlex.join(['bash', '-c', line]))}."
        )
    if shell:
        return ["sh", "-c", command]
    if found := _ANY_SHELL.search(unquoted):
        raise UsageError(
            f"{command!r} has {line[found.start() : found.end()]!r}, which only a shell "
            "understands. Add --shell. To pass it on as it is, put single quotes around it "
            "inside the command."
        )
    if re.search(r"['\"\\]", unquoted):
        raise UsageError(f"{command!r} has no closing quotation, or ends in a backslash.")
    words = (line[it.start() : it.end()] for it in re.finditer(r"[^ \t]+", unquoted))
    return [_QUOTED.sub(_unquote, word) for word in words if word.replace("\\\n", "")] or [""]


def _hide(quoted: re.Match[str]) -> str:
    """Replaces each character by NUL, apart from the expansions that double quotes allow."""
    if quoted[0][0] == '"':
        return _IN_DOUBLE_QUOTES.sub(lambda it: it[1] or "\0" * len(it[0]), quoted[0])
    return "\0" * len(quoted[0])


def _unquote(quoted: re.Match[str]) -> str:
    """Returns what an escape, or a text in quotes, stands for."""
    if quoted[0][0] == '"':
        return re.sub(r'\\\n|\\([$`"\\])', r"\1", quoted[0][1:-1])
    return quoted[0][1:-1] if quoted[0][0] == "'" else quoted[0][1].strip("\n")
