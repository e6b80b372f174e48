"""How `time` reads a command: as bash would, or not at all."""

import subprocess

import pytest

from metewand_daemon.cli.shell_words import words_of
from metewand_daemon.errors import UsageError

PLAIN = [
    r"""'|' "a;b" \; --format='>' '' "" a\ b""",
    r"""'?' "[b]" '{a,b}' \# a#b '(' '$HOME' "\$HOME" "\`" "\a" "\\" "\"" '\$' "end$" $""",
    "{} {level} HEAD~1 @{1} [ x ] --at=~/x a=b ! 50% é \udce9",
    "a\\\nb \\\n c 'two\nlines' \"jo\\\nined\"\tcarriage\rreturn\n",
]
FOR_A_SHELL = [
    *("ls a?", "ls [b]", "ls *", "ls # it's long", "(ls)", "ls\nls", "ls ~", "ls a|b", "ls &"),
    *("ls $A", 'ls "$A"', 'ls "a ${A}"', "ls $1", "ls $?", "ls $$", 'ls "`a`"', 'ls "$(a)"'),
    *("A=1 ls", " A='1' ls", "! ls", "ls 2>&1", "ls <a", "ls;"),
]
FOR_BASH = ["ls {a,b}", "ls x{1..3}", "ls {'a b',c}", "ls &>a", "ls $'\\n'", "[[ a ]]", "dd if=~/a"]


@pytest.mark.parametrize("arguments", PLAIN)
def test_words_are_those_that_bash_would_pass(arguments):
    line = rf"printf '%s\0' {arguments}"
    expected = subprocess.check_output(["bash", "-c", line])
    assert subprocess.check_output(words_of(line, shell=False)) == expected


@pytest.mark.parametrize("line", FOR_A_SHELL)
def test_shell_syntax_needs_a_shell(line):
    with pytest.raises(UsageError, match="Add --shell"):
        words_of(line, shell=False)
    assert words_of(line, shell=True) == ["sh", "-c", line]


@pytest.mark.parametrize("shell", [False, True])
@pytest.mark.parametrize("line", FOR_BASH)
def test_what_sh_would_misread_is_refused_with_a_command_that_is_accepted(line, shell):
    with pytest.raises(UsageError, match="ask for bash") as refusal:
        words_of(line, shell)
    (advised,) = words_of(str(refusal.value).partition("ask for bash: ")[2][:-1], shell=False)
    assert words_of(advised, shell=False) == ["bash", "-c", line]


def test_braces_that_sh_understands_reach_it():
    line = "{ a,b; c; }; echo ${A:-1,2} '{a,b}'"
    assert words_of(line, shell=True)[-1] == line
