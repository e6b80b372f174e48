"""What a terminal shows of a run that measures until it is sure."""

import os
import pty
import re
import signal


def test_intervals_are_drawn_as_the_run_goes_and_ctrl_c_prints_them(farm):
    screen, device = pty.openpty()
    summary = farm.root / "summary.md"
    farm.write("work.py", "def a(): sum(range(999))\ndef b(): sum(range(999))\n")
    both = "{a: {function: work.py:a}, b: {function: work.py:b}}"
    farm.write("metewand.yaml", f"{{version: 1, name: n, implementations: {both}}}")
    words = "run", "--precision", "0.0001%", "--markdown", summary
    process = farm.popen(*words, stderr=device, env={"TERM": "xterm"})
    os.close(device)
    drawn, interval = b"", r"\d× +[\d.]+ to [\d.]+"
    while not re.search(f"{interval}.*measuring until sure", drawn.decode(errors="ignore"), re.S):
        drawn += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    out, _ = process.communicate()
    os.close(screen)
    assert process.returncode == 130 and re.search(interval, out)
    assert summary.read_text().startswith("**Interrupted.**") and "| b |" in summary.read_text()
    assert farm.json("status")["progress"]["until_sure"]
