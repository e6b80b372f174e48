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
            "understands. Add --shell, or put it in single quotes to pass it on as it is."
        )
    lexer = shlex.shlex(_QUOTED.sub(_unescape, line), posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        return list(lexer) or [""]
    except ValueError as error:
        raise UsageError(f"Can't split {command!r} into words: {error}.") from None


def _hide(quoted: re.Match[str]) -> str:
    """Replaces each character by NUL, apart from the expansions that double quotes allow."""
    if quoted[0][0] == '"':
        return _IN_DOUBLE_QUOTES.sub(lambda it: it[1] or "\0" * len(it[0]), quoted[0])
    return "\0" * len(quoted[0])


def _unescape(quoted: re.Match[str]) -> str:
    """Resolves the escapes that `shlex` doesn't know: of a line's end, `$` and the backquote."""
    escapes = {"\\\n": ""} | ({"\\$": "$", "\\`": "`"} if quoted[0][0] == '"' else {})
    if quoted[0][0] == "'":
        return quoted[0]
    return re.sub(r"(?s)\\.", lambda it: escapes.get(it[0], it[0]), quoted[0])
