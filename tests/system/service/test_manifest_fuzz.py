"""Whatever is in a manifest, reading and planning it gives a plan or a clear refusal."""

import random
import resource
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from metewand_daemon.errors import MetewandError
from metewand_daemon.planning.plan import make_plan
from metewand_daemon.planning.reader import read_manifest

EXAMPLE = Path(__file__).parents[3] / "examples/compression"
PIECES = [
    *(b"[", b"{", b"}", b"]", b":", b"- ", b"? ", b"\t", b"\n", b"\r", b"\0", b"\xff", b"'", b'"'),
    *(b"&a ", b"*a", b"<<: ", b"!!python/name:os.getcwd ", b"!!binary ", b"!!int ", b"---\n", b"|"),
    *(b"%YAML 9.9\n", b'"\\ud800"', b'"\\0"', b"~", b".nan", b"-1", b"1e999", b"9" * 5000, b"[]"),
    *(b"{}", b"true", b"999999999", b"{grid: []}", b"x" * 5000),
]
BOMBS = [
    b"a: " + b"[" * 1_000_000,
    b"".join(b" " * depth + b"a:\n" for depth in range(2000)),
    b"a0: &a0 [x]\n"
    + b"".join(b"a%d: &a%d [%s]\n" % (n + 1, n + 1, b"*a%d," % n * 9) for n in range(20)),
    b"a: &a [*a]",
    b"#" * (5 << 20),
]


def mangle(text, chance):
    at = chance.randrange(len(text))
    if chance.random() < 0.5:  # a whole value, so that the YAML mostly stays valid
        at = chance.choice([at + 2 for at in range(len(text)) if text.startswith(b": ", at)])
        end = next(end for end in range(at, len(text)) if text[end] in b",}\n")
    else:
        end = at + chance.choice([0, 1, 20])
    return text[:at] + chance.choice(PIECES) + text[end:]


def fuzz(path, rounds):
    chance, sample, outcomes = random.Random(3), path.read_bytes(), Counter()
    for text in BOMBS + [mangle(sample, chance) for _ in range(rounds)]:
        path.write_bytes(text)
        try:
            make_plan(read_manifest(path), ())
            outcomes["planned"] += 1
        except MetewandError as error:
            assert error.exit_status == 3 and len(str(error)) < 2000, error
            outcomes["refused"] += 1
    assert outcomes["refused"] > outcomes["planned"] > 0


def test_mangled_manifests_are_refused_within_caps_on_memory_and_time(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    subprocess.run([sys.executable, __file__, tmp_path / "metewand.yaml", "200"], check=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    fuzz(Path(sys.argv[1]), int(sys.argv[2]))
