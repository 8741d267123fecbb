"""Hooks observe a run's events and answer with effects. Each built-in hook loads when first used."""

from typing import TYPE_CHECKING

from bandstand.runtime.base.lazy import lazy_names

if TYPE_CHECKING:
    from bandstand.runtime.hooks.base import Hook as Hook
    from bandstand.runtime.hooks.budget import BudgetPool as BudgetPool
    from bandstand.runtime.hooks.compaction import Compaction as Compaction
    from bandstand.runtime.hooks.compaction import ContextWindowWarning as ContextWindowWarning
    from bandstand.runtime.hooks.effects import Abort as Abort
    from bandstand.runtime.hooks.effects import AddInputs as AddInputs
    from bandstand.runtime.hooks.effects import AddMessages as AddMessages
    from bandstand.runtime.hooks.effects import AddVariables as AddVariables
    from bandstand.runtime.hooks.effects import BlackboardWrite as BlackboardWrite
    from bandstand.runtime.hooks.effects import DisableRecursion as DisableRecursion
    from bandstand.runtime.hooks.effects import DropInputs as DropInputs
    from bandstand.runtime.hooks.effects import DropMessages as DropMessages
    from bandstand.runtime.hooks.effects import DropVariables as DropVariables
    from bandstand.runtime.hooks.effects import Effect as Effect
    from bandstand.runtime.hooks.effects import ForbidToolCalls as ForbidToolCalls
    from bandstand.runtime.hooks.effects import LimitOutput as LimitOutput
    from bandstand.runtime.hooks.effects import ModifyExecResult as ModifyExecResult
    from bandstand.runtime.hooks.effects import ModifyInvokeResult as ModifyInvokeResult
    from bandstand.runtime.hooks.effects import ModifyLLMResponse as ModifyLLMResponse
    from bandstand.runtime.hooks.effects import ModifyToolResult as ModifyToolResult
    from bandstand.runtime.hooks.effects import RetryQuery as RetryQuery
    from bandstand.runtime.hooks.effects import SupplyExecResult as SupplyExecResult
    from bandstand.runtime.hooks.effects import SupplyInvokeResult as SupplyInvokeResult
    from bandstand.runtime.hooks.effects import SupplyLLMResponse as SupplyLLMResponse
    from bandstand.runtime.hooks.effects import SupplyToolResult as SupplyToolResult
    from bandstand.runtime.hooks.events import Aborted as Aborted
    from bandstand.runtime.hooks.events import Completed as Completed
    from bandstand.runtime.hooks.events import Event as Event
    from bandstand.runtime.hooks.events import Failed as Failed
    from bandstand.runtime.hooks.events import InvokeComplete as InvokeComplete
    from bandstand.runtime.hooks.events import InvokeEnter as InvokeEnter
    from bandstand.runtime.hooks.events import InvokeExit as InvokeExit
    from bandstand.runtime.hooks.events import InvokeSend as InvokeSend
    from bandstand.runtime.hooks.events import LLMQueryChunk as LLMQueryChunk
    from bandstand.runtime.hooks.events import LLMQueryComplete as LLMQueryComplete
    from bandstand.runtime.hooks.events import LLMQueryEnter as LLMQueryEnter
    from bandstand.runtime.hooks.events import LLMQueryExit as LLMQueryExit
    from bandstand.runtime.hooks.events import LLMQueryProgress as LLMQueryProgress
    from bandstand.runtime.hooks.events import LLMQueryRetry as LLMQueryRetry
    from bandstand.runtime.hooks.events import LLMQuerySend as LLMQuerySend
    from bandstand.runtime.hooks.events import REPLExecComplete as REPLExecComplete
    from bandstand.runtime.hooks.events import REPLExecEnter as REPLExecEnter
    from bandstand.runtime.hooks.events import REPLExecExit as REPLExecExit
    from bandstand.runtime.hooks.events import REPLExecSend as REPLExecSend
    from bandstand.runtime.hooks.events import ToolCallComplete as ToolCallComplete
    from bandstand.runtime.hooks.events import ToolCallEnter as ToolCallEnter
    from bandstand.runtime.hooks.events import ToolCallExit as ToolCallExit
    from bandstand.runtime.hooks.events import ToolCallSend as ToolCallSend
    from bandstand.runtime.hooks.limits import IterationLimit as IterationLimit
    from bandstand.runtime.hooks.limits import RecursionLimit as RecursionLimit
    from bandstand.runtime.hooks.validation import BudgetForcing as BudgetForcing
    from bandstand.runtime.hooks.validation import ReturnType as ReturnType
    from bandstand.runtime.hooks.validation import ValidateREPLCode as ValidateREPLCode
    from bandstand.runtime.hooks.validation import ValidateReturn as ValidateReturn
    from bandstand.runtime.tracing.atif import ATIFTrace as ATIFTrace
    from bandstand.runtime.tracing.loggers import FileLogger as FileLogger
    from bandstand.runtime.tracing.loggers import PrintLogger as PrintLogger
    from bandstand.runtime.tracing.opentelemetry import JaegerTracing as JaegerTracing
    from bandstand.runtime.tracing.opentelemetry import LangfuseTracing as LangfuseTracing
    from bandstand.runtime.tracing.opentelemetry import OpenTelemetryTracing as OpenTelemetryTracing
    from bandstand.runtime.tracing.replay import ATIFReplay as ATIFReplay
    from bandstand.runtime.tracing.rollout import RolloutRecorder as RolloutRecorder

_EFFECTS = (
    "Abort",
    "AddInputs",
    "AddMessages",
    "AddVariables",
    "BlackboardWrite",
    "DisableRecursion",
    "DropInputs",
    "DropMessages",
    "DropVariables",
    "ForbidToolCalls",
    "Effect",
    "LimitOutput",
    "ModifyExecResult",
    "ModifyInvokeResult",
    "ModifyLLMResponse",
    "ModifyToolResult",
    "RetryQuery",
    "SupplyExecResult",
    "SupplyInvokeResult",
    "SupplyLLMResponse",
    "SupplyToolResult",
)
_EVENTS = (
    "Aborted",
    "Completed",
    "Event",
    "Failed",
    "InvokeComplete",
    "InvokeEnter",
    "InvokeExit",
    "InvokeSend",
    "LLMQueryChunk",
    "LLMQueryComplete",
    "LLMQueryEnter",
    "LLMQueryExit",
    "LLMQueryProgress",
    "LLMQueryRetry",
    "LLMQuerySend",
    "REPLExecComplete",
    "REPLExecEnter",
    "REPLExecExit",
    "REPLExecSend",
    "ToolCallComplete",
    "ToolCallEnter",
    "ToolCallExit",
    "ToolCallSend",
)
_HOMES = {
    **dict.fromkeys(_EFFECTS, ".effects"),
    **dict.fromkeys(_EVENTS, ".events"),
    "ATIFReplay": "..tracing.replay",
    "ATIFTrace": "..tracing.atif",
    "BudgetForcing": ".validation",
    "BudgetPool": ".budget",
    "Compaction": ".compaction",
    "ContextWindowWarning": ".compaction",
    "FileLogger": "..tracing.loggers",
    "Hook": ".base",
    "IterationLimit": ".limits",
    "JaegerTracing": "..tracing.opentelemetry",
    "LangfuseTracing": "..tracing.opentelemetry",
    "OpenTelemetryTracing": "..tracing.opentelemetry",
    "PrintLogger": "..tracing.loggers",
    "RecursionLimit": ".limits",
    "ReturnType": ".validation",
    "RolloutRecorder": "..tracing.rollout",
    "ValidateREPLCode": ".validation",
    "ValidateReturn": ".validation",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES, submodules=("effects", "events"))
