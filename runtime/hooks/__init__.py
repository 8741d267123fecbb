"""Hooks observe a run's events and answer with effects. Each built-in hook loads when first used."""

from typing import TYPE_CHECKING

from bandstand.runtime.base.lazy import lazy_names

if TYPE_CHECKING:
    from bandstand.runtime.hooks.base import Hook as Hook
    from bandstand.runtime.hooks.budget import BudgetPool as BudgetPool
    from bandstand.runtime.hooks.compaction import Compaction as Compaction
    from bandstand.runtime.hooks.compaction import ContextWindowWarning as ContextWindowWarning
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

_HOMES = {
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
