"""The base of all hooks."""

from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import ClassVar, Self

from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.effects import Effect

Effects = Sequence[Effect] | None
Reply = Effects | Awaitable[Effects]

# The hooks of the enclosing `with` blocks, outermost first.
ambient_hooks: ContextVar[tuple["Hook", ...]] = ContextVar("ambient_hooks", default=())


class Hook:
    """Observes events and returns effects. A handler may be `async`; a plain one runs on the run's executor.

    `with hook:` covers every run started inside the block, nested ones too.
    A hook passed to `invoke` by position covers that one run.
    """

    # Whether it also sees model calls made on the side, such as a summary for compaction.
    sees_side_calls: ClassVar[bool] = True
    # Set this on a hook that matters only if the work really happens, such as a budget. At Send it is then called
    # after the other hooks, and only if none of them has aborted or supplied the result.
    guards_work: ClassVar[bool] = False

    def setup(self) -> None:
        """Called before the hook's first event."""

    def teardown(self, exc: BaseException | None = None) -> None:
        """Called after the hook's last event, with the error that ended the block or the run."""

    def __enter__(self) -> Self:
        self.setup()
        ambient_hooks.set((*ambient_hooks.get(), self))
        return self

    def __exit__(self, kind: object, exc: BaseException | None, traceback: TracebackType | None) -> None:
        hooks = ambient_hooks.get()
        last = max((at for at, hook in enumerate(hooks) if hook is self), default=len(hooks))
        ambient_hooks.set(hooks[:last] + hooks[last + 1 :])
        self.teardown(exc)

    def on_any(self, event: ev.Event) -> Reply:
        """Sees every event but a query's chunks and progress, after the event's own handler."""

    def on_invoke_enter(self, event: ev.InvokeEnter) -> Reply: ...

    def on_invoke_send(self, event: ev.InvokeSend) -> Reply: ...

    def on_invoke_complete(self, event: ev.InvokeComplete) -> Reply: ...

    def on_invoke_exit(self, event: ev.InvokeExit) -> Reply: ...

    def on_llm_query_enter(self, event: ev.LLMQueryEnter) -> Reply: ...

    def on_llm_query_send(self, event: ev.LLMQuerySend) -> Reply: ...

    def on_llm_query_complete(self, event: ev.LLMQueryComplete) -> Reply: ...

    def on_llm_query_exit(self, event: ev.LLMQueryExit) -> Reply: ...

    def on_llm_query_retry(self, event: ev.LLMQueryRetry) -> Reply: ...

    def on_llm_query_chunk(self, event: ev.LLMQueryChunk) -> Reply: ...

    def on_llm_query_progress(self, event: ev.LLMQueryProgress) -> Reply: ...

    def on_repl_exec_enter(self, event: ev.REPLExecEnter) -> Reply: ...

    def on_repl_exec_send(self, event: ev.REPLExecSend) -> Reply: ...

    def on_repl_exec_complete(self, event: ev.REPLExecComplete) -> Reply: ...

    def on_repl_exec_exit(self, event: ev.REPLExecExit) -> Reply: ...

    def on_tool_call_enter(self, event: ev.ToolCallEnter) -> Reply: ...

    def on_tool_call_send(self, event: ev.ToolCallSend) -> Reply: ...

    def on_tool_call_complete(self, event: ev.ToolCallComplete) -> Reply: ...

    def on_tool_call_exit(self, event: ev.ToolCallExit) -> Reply: ...
