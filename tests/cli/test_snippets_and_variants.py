import pytest

from metewand_daemon.cli.command_variants import expand, read_parameters
from metewand_daemon.cli.snippets import read_statements
from metewand_daemon.errors import UsageError
from metewand_daemon.planning.builtin import distinct_names


def sources(*arguments):
    return [it.source for it in read_statements(arguments, [], False)]


def test_an_argument_is_a_statement_unless_it_goes_on_with_the_last():
    assert sources("a", "b; c", "") == ["a", "b; c", ""]
    lines = "try:", "  a", "except E:", "  pass"
    assert sources("x", *lines, "f(1,", "2)") == ["x", "\n".join(lines), "f(1,\n2)"]
    assert sources("for x in xs: pass", "else: y", "elsewhere") == [
        "for x in xs: pass\nelse: y",
        "elsewhere",
    ]


@pytest.mark.parametrize(
    "text", ["1 +", "return", "break", "yield", "from os import *", "if x:", " x", "'\udce9'"]
)
def test_what_the_standard_module_refuses_is_refused(text):
    with pytest.raises(UsageError, match="Syntax error in a statement"):
        sources(text)
    with pytest.raises(UsageError, match="Syntax error in the set-up"):
        read_statements(["pass"], ["x = 1", text], False)


def test_names_are_single_lines_that_differ():
    assert distinct_names(["a\n b", "a b #3", "a b", "", "\x1b"]) == [
        *("a b", "a b #3", "a b #3 #3", "#4", "\\x1b")
    ]


def test_parameters_are_read_as_hyperfine_reads_them():
    assert read_parameters([("x", r"a\,b,,c\\,d\e")], [("n", "-1", "1")], None) == {
        "x": ["a,b", "", "c\\", r"d\e"],
        "n": ["-1", "0", "1"],
    }
    assert read_parameters([], [("t", "0.3", "0.8")], "0.2") == {"t": ["0.3", "0.5", "0.7"]}


@pytest.mark.parametrize(
    ("lists", "scans", "step", "message"),
    [
        ([("x", "1"), ("x", "2")], [], None, "same name"),
        ([], [], "2", "needs --parameter-scan"),
        ([], [("x", "0.1", "2")], None, "needs its step"),
        ([], [("x", "3", "2")], None, "from its lower number"),
        ([], [("x", "1", "2")], "0", "steps above 0"),
        ([], [("x", "one", "inf")], None, "two numbers"),
        ([], [("x", "0", "1000")], None, "1,000 values"),
    ],
)
def test_parameters_that_make_no_list_are_refused(lists, scans, step, message):
    with pytest.raises(UsageError, match=message):
        read_parameters(lists, scans, step)


def test_commands_vary_fastest_and_every_line_gets_the_values():
    parameters = {"x": ["1", "{y}"], "y": ["8", "9"]}
    variants = expand(["a {x} {y}", "b {x} {z}"], parameters, [], ["p{x}", "q"], "s{y}", "c{x}")
    assert [it.name for it in variants[:5]] == [
        *("a 1 8", "b 1 {z} (y = 8)", "a {y} 8", "b {y} {z} (y = 8)", "a 1 9")
    ]
    assert variants[4][1:] == ("a 1 9", "p1", "s9", "c1") and variants[5].prepare == "q"
    assert [it.name for it in expand(["a"], {"x": ["1", "2"]}, ["n{x}"], [], "", "")] == [
        "n1",
        "n2",
    ]
    assert [it.name for it in expand(["a", "b"], {}, ["first"], [], "", "")] == ["first", "b"]
    with pytest.raises(UsageError, match="only 1 command"):
        expand(["a"], {}, ["one", "two"], [], "", "")
    with pytest.raises(UsageError, match="once for each of the 3"):
        expand(["a", "b", "c"], {}, [], ["p", "q"], "", "")
