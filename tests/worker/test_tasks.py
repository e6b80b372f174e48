"""Outside a worker, tasks run inline and otherwise behave as they do in one."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from metewand_worker import TaskError, fan_out, submit, wait
from metewand_worker.values import UnsupportedValue


class Peculiar(Exception):
    pass


def count(depth):
    return sum(fan_out(count, [depth - 1] * 2)) if depth else 1


def throw(error):
    raise error


def chain(depth):
    return 0 if depth == 0 else 1 + submit(chain, depth - 1).result()


def test_results_come_in_order_and_any_pool_name_will_do():
    assert count(5) == 32
    assert wait([submit(int, "11", base=2), submit(abs, -1, pool="io")]) == [3, 1]
    assert fan_out(abs, iter([])) == wait([]) == []


def test_it_works_on_any_thread():
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(4))) == [1, 2, 4, 8]


def test_arguments_and_results_are_copies():
    given, kept = [1], []
    submit(list.append, given, 2).result()
    assert given == [1]
    assert submit(lambda: kept).result() is not kept


@pytest.mark.parametrize(
    "error",
    [
        KeyError("k"),
        FileNotFoundError(2, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
        StopIteration(3),
    ],
    ids=repr,
)
def test_a_built_in_exception_is_raised_at_wait_with_its_traceback(error):
    handle = submit(lambda: throw(error))
    with pytest.raises(type(error)) as caught:
        handle.result()
    assert str(caught.value) == str(error)
    assert "in throw" in str(caught.value.__cause__)


@pytest.mark.parametrize("error", [Peculiar("odd"), SystemExit("odd")], ids=repr)
def test_any_other_exception_keeps_its_class_however_deep_it_began(error):
    with pytest.raises(type(error), match="odd"):
        submit(lambda: submit(lambda: throw(error)).result()).result()


def test_one_that_cannot_be_pickled_is_a_task_error_however_deep_it_began():
    with pytest.raises(TaskError) as caught:
        submit(lambda: submit(lambda: throw(Peculiar(submit(abs, 1)))).result()).result()
    assert caught.value.class_name == "Peculiar" and "Handle" in caught.value.message


def test_ctrl_c_is_not_held_back_until_wait():
    with pytest.raises(KeyboardInterrupt):
        submit(lambda: throw(KeyboardInterrupt()))


def test_an_exception_that_nobody_waited_for_fails_the_parent():
    def careless():
        submit(int, "x")

    def careful():
        with pytest.raises(ValueError):
            wait([submit(int, "x"), submit(int, "y")])
        return "handled"

    with pytest.raises(ValueError, match="'x'"):
        submit(careless).result()
    assert submit(careful).result() == "handled"


def test_a_handle_stays_with_the_task_that_made_it():
    handle = submit(abs, 1)
    with pytest.raises(UnsupportedValue, match="call can't be sent: a Handle stays"):
        submit(wait, handle)
    with pytest.raises(UnsupportedValue, match="result can't be sent: a Handle stays"):
        submit(lambda: submit(abs, 1)).result()
    with pytest.raises(RuntimeError, match="only for its own children"):
        submit(lambda: handle.result()).result()
    with pytest.raises(TypeError, match="what submit returned"):
        wait([1])


def test_tasks_nest_100_deep_and_leave_the_recursion_limit_as_it_was():
    limit = sys.getrecursionlimit()
    assert chain(100) == 100
    with pytest.raises(RecursionError, match="more than 100 deep"):
        chain(101)
    assert sys.getrecursionlimit() == limit
