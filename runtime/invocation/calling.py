"""`invoke` and `ainvoke`."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from bandstand.runtime.base.executor import THREADS, blocking, current_executor
from bandstand.runtime.base.home import Home
from bandstand.runtime.core.driving import enclosing_loop
from bandstand.runtime.core.loop import Run, current_run
from bandstand.runtime.hooks.base import Hook, ambient_hooks
from bandstand.runtime.invocation.ambient import ConfigOverride, config_for, scoped_inputs
from bandstand.runtime.invocation.templates import is_template, with_templates_expanded
from bandstand.runtime.repl.execution import apart_from_caller, wait_for
from bandstand.runtime.repl.protocol import CodeReplies
from bandstand.runtime.store.ledger import Accounting


def invoke(*hooks: Hook | ConfigOverride | str, **inputs: Any) -> Any:
    """Have an agent write and run Python over `inputs`, on this thread, and return what its code returns.

    Hooks and overrides given by position cover this run alone. Text given by position is the `task`.
    """
    return wait_for(lambda: ainvoke(*hooks, **inputs))


async def ainvoke(*hooks: Hook | ConfigOverride | str, **inputs: Any) -> Any:
    """Like `invoke`, for async callers. The code runs on a worker thread, so the caller's loop stays free."""
    inputs = _with_task(hooks, inputs)
    # A hook that is named twice still sees each event once: a budget would otherwise charge double.
    ambient = {id(hook): hook for hook in ambient_hooks.get()}
    own = {id(hook): hook for hook in hooks if isinstance(hook, Hook) and id(hook) not in ambient}
    async with AsyncExitStack() as stack:
        stack.enter_context(apart_from_caller())
        loop = asyncio.get_running_loop()
        if enclosing_loop.get() is not loop:
            loop_token = enclosing_loop.set(loop)
            stack.callback(enclosing_loop.reset, loop_token)
            # Blocking work goes to worker threads, because an enclosing run's thread may be busy running this loop.
            executor_token = current_executor.set(THREADS)
            stack.callback(current_executor.reset, executor_token)
        config = await config_for([each for each in hooks if isinstance(each, ConfigOverride)])
        parent = current_run.get()
        for hook in own.values():
            await blocking(hook.setup)
            stack.push_async_exit(partial(_tear_down, hook))
        scoped = {name: value for name, value in scoped_inputs.get().items() if name not in inputs}
        run = Run(
            config,
            CodeReplies(config.repl, ainvoke, config.protocol),
            [*ambient.values(), *own.values(), Accounting(Home.find(), "invoke")],
            inputs=with_templates_expanded(inputs | scoped),
            depth=parent.depth + 1 if parent else 1,
            parent_invoke_id=parent.invoke_id if parent else None,
        )
        return await run.execute()


def _with_task(positional: Sequence[object], inputs: dict[str, Any]) -> dict[str, Any]:
    for each in positional:
        if (isinstance(each, str) or is_template(each)) and "task" not in inputs:
            inputs = {"task": each, **inputs}
        elif isinstance(each, type) and issubclass(each, Hook):
            raise TypeError(f"Pass an instance of the hook, as in {each.__name__}(...), and not its class.")
        elif not isinstance(each, Hook | ConfigOverride):
            raise TypeError(
                f"invoke takes hooks by position and inputs by name, and got a {type(each).__name__} by position. "
                'Write it as invoke(ReturnType(int), task="...", data=data).'
            )
    return inputs


async def _tear_down(hook: Hook, kind: object, error: BaseException | None, traceback: object) -> None:
    await asyncio.shield(blocking(hook.teardown, error))
