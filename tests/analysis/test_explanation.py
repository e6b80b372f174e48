"""From made-up profiles to the functions behind a difference."""

from random import Random

import pytest
from msgspec.structs import replace

from metewand_daemon.analysis.explanation.comparisons import _is_gone
from metewand_daemon.analysis.explanation.matching import Diff, match
from metewand_daemon.analysis.explanation.shares import Difference, Setting
from metewand_worker.measuring.profiling.profile import Function, Profile
from metewand_worker.measuring.profiling.sampler import StackFrame, dispersion
from metewand_worker.measuring.profiling.stacks import function_of
from metewand_worker.outcomes import Timing
from tests.analysis.synthetic import Contender, simulate

BEFORE = """\
class Box:
    @property
    def size(self):
        return 1

    @size.setter
    def size(self, value):
        self.kept = [it for it in value]

class Bag:
    def size(self):
        return 2

def helper():
    return "moves to another file"

first = lambda: 1
second = lambda: 2
"""
AFTER = """\
import functools

added = lambda: 0

class Box:
    @property
    def size(self):
        return 1

    @size.setter
    def size(self, value):
        self.kept = [it for it in sorted(value)]

class Bag:
    @functools.cache
    def size(self):
        return 2

first = lambda: 1
second = lambda: 22
"""


def functions_in(path, source, file="/lib.py"):
    """Those that a profile would name, if every code object were sampled."""
    path.write_text(source)
    codes, found = [compile(source, str(path), "exec")], set()
    for code in codes:
        codes += [it for it in code.co_consts if hasattr(it, "co_code")]
        function = function_of(StackFrame(str(path), code.co_qualname, code.co_firstlineno))
        if function.name not in ("<module>", "Box", "Bag"):
            found.add(Function(file, function.name, function.line, function.last_line, "own"))
    return found


def test_functions_are_matched_although_they_moved_and_those_in_the_diff_are_marked(tmp_path):
    moved = 'def helper():\n    return "moves to another file"\n'
    before = functions_in(tmp_path / "before.py", BEFORE)
    after = functions_in(tmp_path / "after.py", AFTER)
    after |= functions_in(tmp_path / "moved.py", moved, "/other.py")
    diffs = {
        "/lib.py": Diff(BEFORE.encode(), AFTER.encode()),
        "/other.py": Diff(b"", moved.encode()),
    }

    pairs = match(before, after, diffs)

    assert {
        (it.shown.name, it.before and it.before.line, it.after.line, it.changed) for it in pairs
    } == {
        ("Box.size", 2, 6, False),
        ("Box.size", 6, 10, True),
        ("Bag.size", 11, 15, True),
        ("helper", 14, 1, True),
        ("<lambda>", None, 3, True),
        ("<lambda>", 17, 19, False),
        ("<lambda>", 18, 20, True),
    }


LINES = {"main": 1, "parse": 2, "scan": 3, "check": 4}
PARSE_CHANGED = {"/repo/src/lib.py": Diff(b"1\n2\n3\n4\n", b"1\ntwo\n3\n4\n")}


def profile(calls=None, **stacks):
    """A stack's functions are joined by `_`, and `re` is the standard library's."""
    names = [*dict.fromkeys(name for stack in stacks for name in stack.split("_"))]
    functions = [
        Function("/repo/src/lib.py", it, LINES[it], LINES[it], "own")
        if it in LINES
        else Function("re.py", it, 1, 1, "standard")
        for it in names
    ]
    paths = [([*map(names.index, stack.split("_"))], n) for stack, n in stacks.items()]
    return Profile(functions, [(calls or {}).get(it, 1) for it in names], paths)


def difference(before, after, ratio, margin=1.001, are_revisions=True):
    setting = Setting(PARSE_CHANGED if are_revisions else {}, are_revisions, True, "/repo")
    return Difference([before], [after], ratio, (ratio / margin, ratio * margin), setting)


def shares(found):
    return [(it.function, pytest.approx(it.share, abs=0.03)) for it in found.functions()]


def test_a_librarys_time_is_its_callers_and_more_calls_point_to_the_changed_caller():
    before = profile({"scan": 10}, main=2000, main_parse=1000, main_parse_scan=1000)
    after = profile(
        {"scan": 40}, main=1000, main_parse=500, main_parse_scan=2000, main_parse_re=500
    )

    found = difference(before, after, 2.0)

    assert shares(found) == [("scan", 0.75), ("parse", 0.25)]
    scan, parse = found.functions()
    assert (scan.file, scan.line, scan.baseline_calls, scan.calls) == ("src/lib.py", 3, 10, 40)
    assert (scan.changed, scan.changed_caller, parse.changed) == (False, "parse", True)
    (main,) = found.flame().children
    assert (main.baseline_time, main.time) == (1, 2)


def test_a_speed_up_has_shares_too_and_what_is_gone_stays_in_the_flame_graph():
    found = difference(profile(main=1000, main_check=3000), profile(main=4000), 0.25)

    assert shares(found) == [("check", 1)]
    assert [(it.baseline_calls, it.calls) for it in found.functions()] == [(1, 0)]
    assert [(it.function, it.width) for it in found.flame().children[0].children] == [
        ("check", 0.75)
    ]


def test_between_two_implementations_the_library_that_one_calls_is_named():
    found = difference(
        profile(main=1000), profile(scan=500, scan_re=1500), 2.0, are_revisions=False
    )
    assert shares(found) == [("re", 1.5), ("scan", 0.5), ("main", -1)]


def test_neither_chance_nor_an_imprecise_ratio_is_blamed_on_unchanged_functions():
    before = profile(main=2000, main_scan=2040, main_parse=960)
    after = profile(main=2030, main_scan=1970, main_parse=2000)  # truly 1.2 times as long
    ((name, share),) = [
        (it.function, it.share) for it in difference(before, after, 1.12, 1.1).functions()
    ]
    assert name == "parse" and 0.95 < share < 1.1
    assert difference(before, before, 1.03).functions() == []


def test_a_stall_in_the_first_prepare_is_not_taken_for_a_difference_that_is_gone():
    def side(first_prepare_ms, later_prepare_ms):
        timing = Timing(1e6 * (first_prepare_ms + 1), 1e6, 1e5, copying_ns=1e6 * later_prepare_ms)
        return [replace(simulate([Contender("f")], blocks=1)[0], timing=timing)]

    assert not _is_gone(15, side(25, 1), side(30, 30))
    assert _is_gone(15, side(1, 1), side(1, 1))


def test_samples_that_came_in_bursts_count_for_less():
    chance, stacks = Random(1), [(StackFrame("lib.py", name, 1),) for name in "abcdef"]
    independent = chance.choices(stacks, k=1000)
    in_bursts = [stack for stack in independent[:200] for _ in range(5)]
    assert dispersion(independent, calls=1000) < 1.5
    assert 3.5 < dispersion(in_bursts, calls=1000) < 7
    assert dispersion(sorted(independent, key=repr), calls=1) == 1
