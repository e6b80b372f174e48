"""The user's tasks. Each test's project gets a copy, as work.py."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from metewand_worker import fan_out, submit, wait


def echo(*args, **kwargs):
    return args[0] if len(args) == 1 and not kwargs else (args, kwargs)


def int_of(text):
    return int(text)


def pid(_=None):
    return os.getpid()


def note(text):
    """Adds a line to the project's file `notes`, and returns how often it is there."""
    with open("notes", "a") as file:
        file.write(f"{text}\n")
    return Path("notes").read_text().splitlines().count(str(text))


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.005)


def hold(name):
    """Says where it runs in NAME.pid, and returns once there is a NAME.go."""
    Path(f"{name}.new").write_text(str(os.getpid()))
    os.rename(f"{name}.new", f"{name}.pid")
    await_file(f"{name}.go")
    return name


def hold_then(name, function, *args):
    hold(name)
    return globals()[function](*args)


def say(text):
    print(text, end="")
    return text


def count(depth):
    return sum(fan_out(count, [depth - 1] * 2)) if depth else 1


def noted_tree(name, depth, pools=(None,)):
    note(name)
    pool = pools[depth % len(pools)]
    names = [f"{name}.{n}" for n in range(3 if depth else 0)]
    return 1 + sum(wait([submit(noted_tree, it, depth - 1, pools, pool=pool) for it in names]))


def footprint(depth):
    """Each process that ran a leaf, with the most threads that it had."""
    if depth == 0:
        return {os.getpid(): len(os.listdir("/proc/self/task"))}
    left, right = fan_out(footprint, [depth - 1] * 2)
    return {it: max(left.get(it, 0), right.get(it, 0)) for it in left | right}


def elsewhere(function, *args):
    """Runs a child on another worker, by not waiting until it has started."""
    handle = submit(hold_then, "child", function, *args)
    await_file("child.pid")
    Path("child.go").touch()
    return handle.result()


def reclaimed(function, *args):
    """On a pool of one, the child can only run here."""
    return submit(globals()[function], *args).result()


def forget(function, *args):
    submit(globals()[function], *args)
    return "returned"


def queue_one_and_hold():
    submit(pid)
    hold("parent")


def raise_before_child_ends():
    submit(note, "child")
    raise KeyError("parent")


def catch_at_wait(how_many):
    handles = [submit(int, "x") for _ in range(how_many)]
    caught = 0
    for handle in handles:
        try:
            handle.result()
        except ValueError:
            caught += 1
    return caught


def append_one(items):
    items.append(1)
    return items


def share_a_list(how_many):
    mine = []
    return fan_out(append_one, [mine] * how_many), mine


def chain(depth):
    return 0 if depth == 0 else 1 + submit(chain, depth - 1).result()


def headroom(_=None):
    try:
        return 1 + headroom()
    except RecursionError:
        return 0


def headroom_below(frames):
    return headroom_below(frames - 1) if frames else submit(headroom).result()


def submit_at_the_limit():
    """Tries `submit` at each depth, from one where no call fits back to one where it works."""
    try:
        return submit_at_the_limit()
    except RecursionError:
        return submit(echo, "fits").result()


def from_a_thread():
    errors = []

    def attempt():
        try:
            submit(pid)
        except RuntimeError as error:
            errors.append(str(error))

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return errors


def submit_lambda():
    return submit(lambda: 1).result()


def submit_to(pool):
    return submit(echo, pool, pool=pool).result()


def wait_for_own_daemon(how):
    from metewand_daemon import Client

    with Client() as farm:
        if how == "executor":
            farm.executor()
        job = farm.submit("work.py:note", "from inside")
        return {"result": job.result, "events": lambda: list(job.events()), "no": str}[how]()


def die(how):
    os.write(1, b"last words")
    if how == "exit":
        os._exit(3)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "replying":  # the result is made, and the worker is about to send it
        sys.setprofile(lambda frame, *_: frame.f_code.co_name == "send" and die("kill"))
        return
    os.kill(os.getpid(), signal.SIGKILL)


def hog(seconds):
    ctypes.PyDLL(None).sleep(seconds)  # which keeps the GIL
    return "woke"


def fail_until(name, tries, how):
    print(f"try {(this := note(name))}")
    if this < tries:
        {"raise": lambda: 1 / 0, "crash": lambda: os._exit(1), "hang": lambda: hog(600)}[how]()
    return this


def leave_processes():
    """One that stays below us, and one that gets away through `setsid` and its parent's exit."""
    plain = subprocess.Popen(["sleep", "600"]).pid
    detach = "setsid sleep 600 >/dev/null 2>&1 & echo $!"
    return [plain, int(subprocess.check_output(detach, shell=True))]


def leave_processes_and_hold():
    note(" ".join(map(str, leave_processes())))
    hold("leaver")


def state():
    print("seen")
    mask = os.umask(0)
    os.umask(mask)
    return os.getcwd(), dict(os.environ), sorted(os.sched_getaffinity(0)), mask, os.getpid()


def vandalize():
    os.chdir("/")
    os.environ["LEAK"] = "1"
    del os.environ["PATH"]
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.umask(0o777)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.stdout.close()


def state_around_a_vandal():
    before = state()
    submit(vandalize).result()
    return before, state()


def state_below_a_vandal():
    vandalize()
    return submit(state).result(), os.getcwd(), os.environ["LEAK"]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no")


def odd(kind):
    if kind == "file":
        return {"a": [sys.stdin.buffer]}
    raise {"unprintable": Unprintable(), "exit": SystemExit(3), "ctrl-c": KeyboardInterrupt()}[kind]


def shout(megabytes):
    os.write(1, b"first\xff\n")
    for _ in range(megabytes):
        os.write(2, b"x" * 1_000_000)
    os.write(1, b"\nlast")
    return sys.stdin.read()


def talk():
    print("before")
    hold("talker")
    print("after", file=sys.stderr)


def measured(data, context):
    os.chdir(context.parameters["project"])
    hold("measured")
    note("measured")
    return {}


def help_in(project):
    os.chdir(project)
    return hold_then("helper", "pid")


def lane_fan_out(data, context):
    if context.parameters["pool"]:
        submit(pid, pool="default")
    os.chdir(context.parameters["project"])
    helper = submit(help_in, context.parameters["project"])
    await_file("helper.pid")
    note(f"{os.getpid()} {helper.result()} {count(4)}")
    return {}


def nothing(context):
    return 0


def wide(count):
    return fan_out(abs, range(count))
