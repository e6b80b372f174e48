"""The commands that start no daemon, and how every command reports an error."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import typer

from metewand_daemon import __version__
from metewand_daemon.cli import app, main
from metewand_daemon.cli.commands import schema
from metewand_daemon.protocol import keys


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("METEWAND_SOCKET", raising=False)
    monkeypatch.setenv("METEWAND_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("METEWAND_CLIENT_KEY", str(tmp_path / "client.key"))
    monkeypatch.setenv("COLUMNS", "80")

    def call(*words, status=0):
        returned, printed = main(words), capfd.readouterr()
        assert returned == status, printed
        return printed

    yield call
    assert not (tmp_path / "state" / "daemon.lock").exists()


def only_envelope(printed, kind="result"):
    envelope = json.loads(printed.out)
    assert (envelope["schema_version"], envelope["kind"]) == (1, kind)
    return envelope["data"]


def leaf_commands(command, words=()):
    if not hasattr(command, "commands"):
        yield words, command
    for name, child in getattr(command, "commands", {}).items():
        yield from leaf_commands(child, (*words, name))


def test_every_command_takes_output_and_is_documented_with_its_options(cli):
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "cli.md").read_text()
    shared = dict(re.findall(r"\| `(\w+_OPTION)` \|(.*?)\n\n", manual, re.DOTALL))
    about_time = (docs / "benchmarks/without-a-manifest.md").read_text()
    shared["TIME_OPTION"] = about_time.partition("| Option |")[2].partition("\n\n")[0]
    commands = dict(leaf_commands(typer.main.get_command(app.build(list(app.COMMANDS)))))
    assert {("run",), ("daemon", "stop")} <= commands.keys()
    for words, command in commands.items():
        options = {name for each in command.params for name in each.opts if name.startswith("--")}
        usages = " ".join(re.findall(rf"`{' '.join(words)}\b[^`]*`", manual))
        usages = re.sub(r"\w+_OPTION", lambda name: shared[name[0]], usages)
        assert usages and {name for name in options if name not in usages} == {"--output"}, words
        assert max(map(len, cli(*words, "--help").out.splitlines())) <= 80


def test_every_option_that_takes_one_value_refuses_a_second(cli):
    tried = set()
    for words, command in leaf_commands(typer.main.get_command(app.build(list(app.COMMANDS)))):
        for option in command.params:
            name = option.opts[0]
            if name.startswith("--") and not (option.is_flag or option.multiple):
                for twice in ([name, "json", f"{name}=human"], [f"{name}=json"] * 2):
                    assert f"{name} takes one value" in cli(*words, *twice, status=2).err
                tried.add((*words, name))
    assert {("status", "--output"), ("time", "--setup"), ("daemon", "serve", "--config")} < tried


def test_help_is_a_word_too(cli):
    assert cli("help").out == cli().out == cli("--help").out
    assert cli("help", "daemon", "stop").out == cli("daemon", "stop", "--help").out


def test_help_shows_arguments_as_the_manual_does(cli):
    shown = cli("bisect", "--help").out
    assert shown.startswith("Usage: metewand bisect [OPTIONS] GOOD..BAD [PATH]...\n")
    assert "\n  GOOD..BAD  The commits, as in git.\n" in shown


def test_help_lists_each_command_under_a_purpose_on_one_line(cli):
    listing = cli("--help").out.partition("\nMeasure:\n")[2]
    rows = [line for line in listing.splitlines() if line.startswith(" ")]
    assert [row.split()[0] for row in rows] == list(app.COMMANDS)
    assert "\nManage jobs:\n  jobs " in listing and "..." not in listing


def test_output_before_the_command_is_told_its_place(cli):
    assert "after the command's name" in cli("--output", "json", "jobs", status=2).err


def test_a_quoted_command_line_is_refused_before_it_is_queued(cli):
    assert "sh -c 'make bench'" in cli("exec", "make bench", status=2).err


def test_version(cli):
    assert cli("--version").out == f"metewand {__version__}\n"


def test_the_starter_is_valid_and_its_plan_shows_the_bound(cli):
    cli("init", "new/place")
    path = "new/place/metewand.yaml"
    assert "is valid" in cli("check", "--manifest", path).out
    assert re.search(r"max-concurrency +1\n", cli("plan", "--manifest", path).out)
    [experiment] = only_envelope(cli("plan", "--manifest", path, "--output=json"))["experiments"]
    assert experiment["execution_policy"]["max_concurrency"] == 1
    assert [each["implementation"] for each in experiment["candidates"]] == ["builtin", "heap"]


@pytest.mark.parametrize("name", ["metewand.yaml", "benchmark.py"])
def test_init_writes_nothing_if_one_of_its_files_exists(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert name in cli("init", status=2).err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_schema_prints_a_file_that_an_editor_can_use(cli):
    schema = json.loads(cli("schema").out)
    assert "experiments" in schema["properties"]
    assert only_envelope(cli("schema", "--output", "jsonl")) == schema


@pytest.mark.parametrize(
    ("words", "code", "status", "said"),
    [
        (["rnu"], "usage", 2, "rnu"),
        (["plan", "--bogus"], "usage", 2, "metewand plan --help"),
        (["status", "1", "2"], "usage", 2, "extra argument"),
        (["stop"], "usage", 2, "`metewand daemon stop`"),
        (["daemon", "start"], "usage", 2, "`metewand daemon serve`"),
        (["check", "other.yaml"], "usage", 2, "with --manifest"),
        (["time", "ls", "-l"], "usage", 2, "in quotes"),
        (["export", "--destination", "a.XLSX"], "usage", 2, "writes no .xlsx"),
        (["clean"], "usage", 2, "--older-than"),
        (["compare", "1", "2", "--baseline", "a"], "usage", 2, "leave out --baseline"),
        (["submit", "t.py:f", "word"], "usage", 2, "word is not JSON"),
        (["submit", "t.py:f", '[{"a": 1, "a": 2}]'], "usage", 2, "one key twice"),
        (["submit", "--wiat", "t.py:f"], "usage", 2, "No such option: --wiat"),
        (["run"], "invalid_manifest", 3, "metewand init"),
        (["run", "--manifest", "\x1b[2J\udcff"], "invalid_manifest", 3, r"\x1b[2J\udcff"),
        (["daemon", "status"], "unavailable", 4, "No daemon is running"),
        (["init", "/dev/null/x"], "io", 74, "/dev/null/x: Not a directory"),
    ],
)
def test_an_error_is_one_line_and_one_diagnostic(cli, words, code, status, said):
    human, machine = cli(*words, status=status), cli(*words, "--output", "json", status=status)
    diagnostic = only_envelope(machine, "diagnostic")
    assert (diagnostic["code"], diagnostic["exit_status"]) == (code, status)
    assert said in diagnostic["message"]
    assert human.out == ""
    assert human.err == machine.err == f"error: {diagnostic['message']}\n"


def test_a_bug_exits_70_with_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(schema, "manifest_schema", lambda: 1 / 0)
    printed = cli("schema", "--output", "json", status=70)
    assert only_envelope(printed, "diagnostic")["code"] == "internal"
    assert "Traceback" in printed.err


def test_stopping_no_daemon_succeeds_and_says_so(cli):
    assert cli("daemon", "stop").out == "No daemon is running.\n"


def test_keys_makes_one_key_and_prints_the_setting_that_admits_it(cli, tmp_path):
    first = cli("keys")
    public = keys.public_key(keys.read_secret_key(tmp_path / "client.key")).hex()
    assert first.out == cli("keys").out == f"{public}\n"
    setting = tomllib.loads(first.err[first.err.index("[remote]") :])
    assert setting == {"remote": {"allowed_clients": [public]}}


def test_the_server_key_is_in_the_state_directory(cli, tmp_path):
    printed = cli("keys", "--server")
    secret = keys.read_secret_key(tmp_path / "state" / keys.SERVER_KEY_NAME)
    assert printed.out == f"{keys.public_key(secret).hex()}\n"


def test_doctor_shows_each_check(cli):
    checks = only_envelope(cli("doctor", "--output", "json"))["checks"]
    shown = cli("doctor").out
    assert len(checks) == 8 and all(f"{check['name']}:" in shown for check in checks)
