"""A command's stdin, stdout, stderr and log, as a shell's user meets them."""

import gzip
import os
import pty
import random
import shlex
import signal
import subprocess
from pathlib import Path

from metewand_daemon.protocol.requests import GiveInput
from tests.harness import METEWAND, has_stopped, until

NOISE = random.Random(0).randbytes(3 << 20)
LINES = b"".join(b"%d\n" % number for number in range(1, 1_000_001))


def shell(farm, script, status=0):
    """Runs a script in which `m` is `metewand`."""
    script = f'set -o pipefail; m() {{ {shlex.join(METEWAND)} "$@"; }}; {script}'
    return farm.cli("-c", script, program=["bash"], text=False, status=status)


def said(job, stream="stdout"):
    return b"".join(piece.data for piece in job.output() if piece.stream == stream)


def test_a_pipe_gets_each_streams_exact_bytes_and_a_terminal_gets_text(farm):
    (farm.project / "noise").write_bytes(NOISE)
    done = shell(farm, "m exec --wait sh -c 'seq 1000000; gzip -1 >&2' <noise")
    assert done.stdout == LINES and gzip.decompress(done.stderr) == NOISE
    assert farm.cli("logs", "--stream", "stderr", text=False).stdout == done.stderr
    assert said(farm.client().latest_job()) == LINES

    turns = "for n in 1 2 3; do echo $n; echo - >&2; done; printf %s $0"
    assert (
        shell(farm, f"m exec --wait sh -c '{turns}' $'\\xff' 2>&1").stdout
        == b"1\n-\n2\n-\n3\n-\n\xff"
    )
    assert farm.cli("logs").stdout.endswith("-\n\\xff\n")
    assert "as one" in farm.cli("logs", "--stream", "stdout", status=2).stderr

    screen, device = pty.openpty()
    coloured = r"printf '\033[1m'; printf '\033[2J' >&2"
    assert farm.cli("exec", "--wait", "sh", "-c", coloured, stderr=device).stdout == "\x1b[1m"
    os.close(device)
    with open(screen, "rb", 0) as file:
        assert file.read(100).startswith(rb"\x1b[2J")

    farm.write("script", "echo no first line; echo unheard >&2").chmod(0o755)
    assert shell(farm, "m exec --wait ./script 2>&-").stdout == b"no first line\n"

    assert shell(farm, "m exec --wait yes | head -1", status=74).stdout == b"y\n"
    assert farm.client().latest_job().state == "cancelled"

    # A reader that lags, even on a non-blocking pipe, neither holds the job up nor loses a byte.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    lagging = farm.popen("exec", "--wait", "seq", 1_000_000, stdout=writer)
    os.close(writer)
    with open(reader, "rb") as file:
        assert file.peek() and farm.client().latest_job().result() == 0
        assert file.read() == LINES and lagging.wait() == 0


def test_a_log_outlives_a_crash_until_it_is_cleaned_and_is_never_cut_in_silence(farm):
    farm.configure('max_log_size = "1 MiB"\nmax_output_size = "1 KiB"')
    cut = farm.cli("exec", "--wait", "seq", 1_000_000, text=False, status=3)
    assert cut.stdout == LINES[: 1 << 20] and b"max_log_size" in cut.stderr
    client = farm.client()
    assert client.latest_job().result() == 0
    assert b"bytes left out" in (rest := said(client.latest_job(), None))
    assert rest.endswith(b"\n1000000\n")

    job = client.exec(["sh", "-c", "echo out; echo err >&2; sleep 600"])
    until(lambda: said(job, "stderr"))
    os.kill(pid := farm.pid, signal.SIGKILL)
    until(lambda: has_stopped(pid))
    job = farm.client().job(job.id)
    assert (job.state, said(job), said(job, "stderr")) == ("interrupted", b"out\n", b"err\n")

    client = farm.client()
    assert client.clean("1h").freed_bytes < 1 << 20 < client.store_size()
    assert client.clean("0s", dry_run=True).freed_bytes > 1 << 20
    assert client.clean("0s").freed_bytes > 1 << 20 and not os.listdir(farm.state / "logs")


def test_input_arrives_whole_however_late_and_a_silent_pipe_holds_nothing_up(farm):
    client = farm.client()
    silent = farm.popen("exec", "--wait", "echo", "done", stdin=subprocess.PIPE)
    slow = farm.popen("exec", "--wait", "cat", stdin=subprocess.PIPE)
    until(lambda: any(it.title == "cat" and it.state == "running" for it in client.jobs()))
    assert slow.communicate("late\n") == ("late\n", "")
    empty = farm.popen("exec", "--wait", "wc", stdin=subprocess.PIPE)
    until(lambda: any(it.title == "wc" and it.state == "running" for it in client.jobs()))
    assert empty.communicate("")[0].split() == ["0"] * 3
    assert silent.wait() == 0 and silent.communicate() == ("done\n", "")

    client.pause()
    (farm.project / "noise").write_bytes(NOISE)
    jobs = [client.exec(["cat"], input=it).id for it in (NOISE, Path("noise"))]
    jobs.append(int(shell(farm, "cat noise | m exec cat").stdout))
    detached = farm.popen("exec", "cat", stdin=subprocess.PIPE, text=False)
    jobs.append(int(detached.stdout.read()))
    assert detached.wait() == 0
    detached.stdin.write(NOISE + b"!")
    detached.stdin.close()
    client.clean("0s")
    client.stop_daemon()
    client.unpause()
    assert [it.state for it in client.wait(jobs)] == ["succeeded"] * 4
    assert [said(client.job(job)) for job in jobs] == [NOISE] * 3 + [NOISE + b"!"]


def test_commands_in_one_pipeline_never_wait_for_each_other(farm):
    farm.write("text", "one\ntwo\nthree\n")
    pipeline = "m exec --wait sh -c 'sleep 2; tar c text' | m exec --wait gzip"
    assert shell(farm, f"{pipeline} | m exec --wait tar xzO").stdout == b"one\ntwo\nthree\n"
    loop = "while read line; do m exec --wait wc -l; done <text"
    assert shell(farm, loop).stdout == b"2\n1\n0\n"


def test_a_loop_that_reads_a_pipe_keeps_its_lines(farm):
    loop = "seq 3 | while read n; do m exec --wait echo $n; done"
    assert shell(farm, loop).stdout == b"1\n2\n3\n"
    script = shlex.quote(f"{shlex.join(METEWAND)} exec true >/dev/null\necho next line")
    assert shell(farm, f"echo {script} | bash").stdout == b"next line\n"


def test_a_parents_silence_ends_the_input_and_a_pipelines_does_not(farm):
    piped = ["-c", f"cat | {shlex.join(METEWAND)} exec cat"]
    (client := farm.client()).pause()
    slow = farm.popen(*piped, program=["sh"], stdin=subprocess.PIPE)
    job = client.job(slow.stdout.readline().strip())
    silent = farm.popen("exec", "--wait", "--priority", 1, "cat", stdin=subprocess.PIPE)
    until(lambda: len(client.jobs()) == 2)
    client.unpause()
    assert silent.wait() == 0 and "gets no input" in silent.communicate()[1]
    slow.communicate("late")
    assert job.result() == 0 and said(job) == b"late"


def test_input_that_broke_off_is_not_taken_for_empty_by_retry(farm):
    client = farm.client()
    job = client.exec(["cat"], awaits_input=True)
    assert client.connect().ask(GiveInput(job=job.id, has_begun=True), bool)
    job.cancel()
    assert "never got all of its input" in farm.cli("retry", job.id, status=2).stderr
