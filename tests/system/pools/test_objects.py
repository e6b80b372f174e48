"""Any object as a function, an argument, a result or an exception, against a real daemon."""

import sys
import venv
from pathlib import Path

import msgspec

from tests.system.runs.bench import Bench, experiment

PROGRAM = """
import collections, dataclasses, enum, functools, itertools, multiprocessing, operator, subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
import settings

settings.SCALE = 10
SEEN = []

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Point:
    x: int
    def scaled(self, by): return Point(self.x * by * settings.SCALE)

class Refused(Exception):
    pass

@functools.cache
def square(x): return x * x
def inspect(p, c): return isinstance(p, Point), c is Colour.RED, __name__, p, c
def remember(item): SEEN.append(item); return list(SEEN)
def are_one(a, b): return a is b
def throw(error): raise error
def in_a_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(square, range(3)), pool.apply(Point, [2])

if __name__ == "__main__":
    if sys.argv[1] == "spawn":
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    else:
        from metewand_daemon import Client
        pool = Client().executor()
    run = lambda *call, **keywords: pool.submit(*call, **keywords).result()
    print(run(settings.scale))  # which the script's top level has set
    print(*(answer := run(inspect, Point(1), Colour.RED)), answer[3:] == (Point(1), Colour.RED))
    print(run(Point(2).scaled, 3), run(functools.partial(square, 4)), run(Path, "a", "b"))
    print(run(remember, {1}), run(functools.partial(remember, Path("x"))))
    print(run(are_one, point := Point(0), b=point), next(run(itertools.count, 5)))
    print(*pool.map(operator.attrgetter("x"), map(Point, range(5)), chunksize=2))
    print(run(in_a_pool))
    noted = KeyError("k")
    noted.add_note("a note")
    group = ExceptionGroup("all", [Refused(Point(1)), ValueError(2)])
    failed = subprocess.CalledProcessError(2, ["make"], b"x" * 100_000)
    for error in (Refused("no"), noted, group, failed, SystemExit(3), KeyboardInterrupt()):
        back = pool.submit(throw, error).exception()
        same = type(back) is type(error) and vars(back) == vars(error)
        print(repr(back), same, "in throw" in str(back.__cause__))
    pool.shutdown()
"""

NOTEBOOK = """
import dataclasses, importlib.util, sys, threading
import numpy
from metewand_daemon import Client, TaskError
from metewand_worker import fan_out

spec = importlib.util.spec_from_file_location("plugin", "../elsewhere/by-path.py")
plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(plugin)
RATE, TABLE, CACHE = 2, None, {}

@dataclasses.dataclass
class Price:
    net: int
    def gross(self): return self.net * RATE

class Declined(OSError):
    def __init__(self, card, reason):
        super().__init__(13, f"{card} is {reason}")
        self.card = card

def total(prices): return Price(sum(fan_out(lambda price: price.gross(), prices)))
def decline(card): raise Declined(card or threading.Lock(), "empty")
def load(): global TABLE; TABLE = CACHE[1] = "loaded"
def fill(box): box[0][:] = 1; return box[0].sum()

with Client() as farm:
    assert farm.submit(repr, plugin.Tag()).result() == "a tag"
    job = farm.submit(total, [Price(1), Price(2)])
    assert job.result() == Price(6) and job.info().title.endswith(":total")
    RATE = 3
    assert Price(1).gross() == 3
    pool = farm.executor(initializer=load)
    assert pool.submit(lambda: (TABLE, CACHE, RATE)).result() == ("loaded", {1: "loaded"}, 3)
    error = pool.submit(decline, "visa").exception()
    assert (type(error), error.card, error.errno) == (Declined, "visa", 13)
    assert str(error) == "[Errno 13] visa is empty"
    assert type(pool.submit(decline, None).exception()) is TaskError
    (array := numpy.zeros(1 << 20)).flags.writeable = False
    assert pool.submit(fill, [array, Price]).result() == 1 << 20
"""


def python(farm, *words, **options):
    return farm.cli(*words, program=[sys.executable], **options).stdout


def test_a_script_or_a_module_gives_the_answers_of_a_spawn_pool(farm):
    farm.configure("[pools.default]\nsize = 1")
    farm.write("settings.py", "SCALE = 1\ndef scale(): return SCALE")
    farm.write("package/__init__.py", "")
    for name in ("the-script.py", "package/tool.py", "../site-packages/installed.py"):
        farm.write(name, PROGRAM)
    expected = python(farm, "the-script.py", "spawn")
    assert expected.startswith("10\nTrue True __mp_main__") and "False" not in expected
    assert python(farm, "the-script.py", "ours") == expected
    assert python(farm, "-m", "package.tool", "ours") == expected
    installed = {"PYTHONPATH": str(farm.root / "site-packages")}
    assert python(farm, "-m", "installed", "ours", env=installed) == expected


def test_what_has_no_importable_home_travels_by_value(farm):
    farm.write("../elsewhere/by-path.py", "class Tag:\n    def __repr__(self): return 'a tag'")
    python(farm, "-c", NOTEBOOK)
    farm.write(
        "edited.py",
        """
        from pathlib import Path
        from metewand_daemon import Client
        farm = Client()
        def answer(): return 1
        if __name__ == "__main__":
            def guarded(): return answer() + 1
            assert farm.submit(answer).result() == 1
            assert "1 / 0" in farm.submit(lambda: 1 / 0).wait().failure.traceback
            Path(__file__).write_text("def answer(): return 5")
            job = farm.submit(guarded)
            assert (job.result(), job.info().title) == (2, "edited.py:guarded")
        """,
    )
    python(farm, "edited.py")

    farm.write(
        "trap.py",
        """
        import os
        class Trap:
            def __reduce__(self): return os.mkdir, (os.path.abspath("loaded"),)
            def __repr__(self): return "Trap()"
        def make(): return {"a": Trap()}
        """,
    )
    assert farm.json("submit", "trap.py:make", "--wait")["value"] == "{'a': Trap()}"
    assert not (farm.project / "loaded").exists()


def test_a_benchmark_has_objects_for_data_and_results_in_a_python_without_cloudpickle(farm):
    venv.create(farm.root / "bare", symlinks=True)
    (site,) = (farm.root / "bare").glob("lib/*/site-packages")
    (site / "msgspec").symlink_to(Path(msgspec.__file__).parent)
    bench = Bench(farm)
    farm.write(
        "data/inputs.py",
        """
        import dataclasses, pathlib

        @dataclasses.dataclass
        class Input:
            file: pathlib.Path
            words: set

        def generate(context):
            (context.dataset_dir / "in").write_text("3")
            return Input(context.dataset_dir / "in", set("abcdefgh"))
        """,
    )
    bench.code("""
        import fractions

        def solve(data, context):
            return fractions.Fraction(int(data.file.read_text()), len(data.words)), lambda: 1

        def judge(data, result, context):
            return {"share": float(result[0]) * result[1](), "kind": type(data).__name__}
    """)
    bare = {"default": {"python": str(farm.root / "bare/bin/python")}}
    (attempt,) = bench.run_cleanly(
        experiment("solve"),
        evaluator="judge",
        environments=bare,
        datasets={"data": {"function": "data/inputs.py:generate"}},
    )
    (again,) = bench.run_cleanly()
    assert attempt.metrics == {"share": 0.375, "kind": "Input"}
    assert attempt.context.scheduling == again.context.scheduling
