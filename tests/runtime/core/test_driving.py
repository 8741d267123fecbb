"""A coroutine driven for a sync caller."""

import asyncio
import contextvars
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from bandstand.runtime.base.executor import blocking
from bandstand.runtime.core.driving import drive


def threads(depth=3):
    async def look():
        inner = await blocking(threads, depth - 1) if depth else set()
        return inner | {await blocking(threading.get_ident)}

    return drive(look)


def test_blocking_work_runs_on_the_calling_thread_at_every_depth():
    assert threads() == {threading.get_ident()}


def test_each_of_several_threads_serves_itself():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: threads() == {threading.get_ident()}, range(12)))


async def test_it_works_under_a_running_loop():
    assert threads() == {threading.get_ident()}


def test_context_variables_go_in_and_errors_come_out():
    name = contextvars.ContextVar("name")
    name.set("ada")

    async def fail():
        raise LookupError(await blocking(name.get))

    with pytest.raises(LookupError, match="ada"):
        drive(fail)


@pytest.mark.parametrize("during", ["a wait", "blocking work"])
def test_ctrl_c_cancels_the_run_and_lets_it_clean_up(during):
    cleaned = []

    async def work():
        try:
            if during == "blocking work":
                await blocking(signal.raise_signal, signal.SIGINT)
            await blocking(int)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.Event().wait()
        finally:
            await asyncio.shield(blocking(cleaned.append, True))

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            drive(work)
    finally:
        signal.signal(signal.SIGINT, before)
    assert cleaned


def test_a_run_is_already_cancelled_when_it_learns_of_ctrl_c_so_nothing_interrupts_its_clean_up(monkeypatch):
    cleaning, requests = threading.Event(), []
    finish_job = Future.set_result

    def finish_job_and_lag(future, result):
        finish_job(future, result)
        assert cleaning.wait(10)

    def interrupted():
        raise KeyboardInterrupt

    async def work():
        try:
            await blocking(interrupted)
        finally:
            requests.append(asyncio.current_task().cancelling())
            cleaning.set()

    monkeypatch.setattr(Future, "set_result", finish_job_and_lag)
    with pytest.raises(KeyboardInterrupt):
        drive(work)
    assert requests == [1]
