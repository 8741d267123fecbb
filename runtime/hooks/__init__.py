"""Hooks observe a run's events and answer with effects. Each built-in hook loads when first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bandstand.runtime.hooks.atif import ATIFTrace as ATIFTrace
    from bandstand.runtime.hooks.base import Hook as Hook
    from bandstand.runtime.hooks.budget import BudgetPool as BudgetPool
    from bandstand.runtime.hooks.compaction import Compaction as Compaction
    from bandstand.runtime.hooks.compaction import ContextWindowWarning as ContextWindowWarning
    from bandstand.runtime.hooks.limits import IterationLimit as IterationLimit
    from bandstand.runtime.hooks.limits import RecursionLimit as RecursionLimit
    from bandstand.runtime.hooks.loggers import FileLogger as FileLogger
    from bandstand.runtime.hooks.loggers import PrintLogger as PrintLogger
    from bandstand.runtime.hooks.replay import ATIFReplay as ATIFReplay
    from bandstand.runtime.hooks.rollout import RolloutRecorder as RolloutRecorder
    from bandstand.runtime.hooks.tracing import JaegerTracing as JaegerTracing
    from bandstand.runtime.hooks.tracing import LangfuseTracing as LangfuseTracing
    from bandstand.runtime.hooks.tracing import OpenTelemetryTracing as OpenTelemetryTracing
    from bandstand.runtime.hooks.validation import BudgetForcing as BudgetForcing
    from bandstand.runtime.hooks.validation import ReturnType as ReturnType
    from bandstand.runtime.hooks.validation import ValidateREPLCode as ValidateREPLCode
    from bandstand.runtime.hooks.validation import ValidateReturn as ValidateReturn

_HOMES = {
    "ATIFReplay": "replay",
    "ATIFTrace": "atif",
    "BudgetForcing": "validation",
    "BudgetPool": "budget",
    "Compaction": "compaction",
    "ContextWindowWarning": "compaction",
    "FileLogger": "loggers",
    "Hook": "base",
    "IterationLimit": "limits",
    "JaegerTracing": "tracing",
    "LangfuseTracing": "tracing",
    "OpenTelemetryTracing": "tracing",
    "PrintLogger": "loggers",
    "RecursionLimit": "limits",
    "ReturnType": "validation",
    "RolloutRecorder": "rollout",
    "ValidateREPLCode": "validation",
    "ValidateReturn": "validation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("effects", "events"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
