"""A client in children that are forked while it is busy."""

import sys

import pytest

from tests.system.pools.tools import start

# The fork comes while another thread is stopped at the given place, with whatever it holds there.
FORKS = """
    import faulthandler, os, sys, threading
    from metewand_daemon import Client

    farm, pools = Client(), []
    arrived, forking = threading.Event(), threading.Event()

    def use():
        pools.append(pools[0] if pools else farm.executor())
        return pools[0].submit("work.py:echo", 1).result(), farm.submit("work.py:echo", 2).result()

    def stop_at_the_place(frame, event, _):
        if f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}".endswith(sys.argv[1]):
            arrived.set()
            forking.wait()

    def other_thread():
        sys.settrace(stop_at_the_place)
        use()

    os.register_at_fork(before=forking.set)
    thread = threading.Thread(target=other_thread)
    thread.start()
    assert arrived.wait(30)
    if os.fork() == 0:
        faulthandler.dump_traceback_later(30, exit=True)
        print(*use(), flush=True)
        pools[0].shutdown()
        os._exit(0)
    thread.join()
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.parametrize(
    "place",
    [
        "client.executor:<module>",
        "client.transport:_connect_local",
        "subprocess:_close_pipe_fds",
        "snapshots.programs:current",
        "client.connection:_send_calls",
    ],
)
def test_a_child_that_is_forked_while_another_thread_submits_can_submit(farm, place):
    start(farm)
    script = farm.write("forks.py", FORKS)
    assert farm.cli(script, place, program=[sys.executable]).stdout == "1 2\n"
