"""The errors that Bandstand raises. Each message names the cause and, where there is one, the remedy."""

from importlib import import_module
from typing import TYPE_CHECKING


class BandstandError(Exception):
    """An expected failure: shown to the user as one sentence, never as a traceback."""


JazException = BandstandError


class FatalError(BandstandError):
    """Raised by a function that the model's code calls, it ends that run and those around it."""


class ConfigError(BandstandError):
    """A settings, agent, persona or theme file cannot be used."""


class NoModelError(ConfigError):
    """No model is named anywhere and no provider has a key."""


class StoreError(BandstandError):
    """Stored data cannot be read or written."""


class ConversationLockedError(StoreError):
    """Another process has the conversation open."""


class ToolError(BandstandError):
    """A tool could not do what was asked. The model reads the message."""


class InvalidEffectError(BandstandError):
    """A hook returned an effect that its event does not accept, or that cannot be applied."""


class EffectConflictError(BandstandError):
    """Two hooks supplied different values for the same thing."""


class BudgetExhaustedError(BandstandError):
    """A limit cut the run off."""


class BudgetPoolExhaustedError(BudgetExhaustedError):
    """The shared budget cannot pay for another call."""


class IterationLimitExhaustedError(BudgetExhaustedError):
    """The run used all of its iterations."""


class OutputLimitError(BudgetExhaustedError):
    """The model's answer ended at its output limit."""


class EmptyAnswerError(BandstandError):
    """The model ended its turn without a word."""


class ModelPricingUnavailableError(BandstandError):
    """A cost budget cannot hold, because the model's price is unknown."""


class RepeatedFailureError(BandstandError):
    """The model keeps making the same failing call."""


class StaleQueryError(BandstandError):
    """A query that was not sent is out of date, and starts again from its Enter stage."""


class RecursionLimitError(BandstandError):
    """Runs are nested deeper than is allowed."""


class ReturnTypeError(BandstandError, TypeError):
    """A run returned a value of another type than was asked for."""


class REPLTimeoutError(BandstandError, TimeoutError):
    """One turn's code ran past its time limit."""


class SandboxError(BandstandError):
    """The sandbox could not start, or could not finish the code."""


class MissingAwaitError(BandstandError):
    """Sandboxed code called an async function and never awaited it."""


class ReplayDivergenceError(BandstandError):
    """A run asked the model something other than what its trace recorded."""


class RolloutError(BandstandError):
    """The server did not report the tokens of a call."""


class CompactionError(BandstandError):
    """No summary could be made. The history is as it was."""


class TraceError(StoreError):
    """A trace cannot be read."""


if not TYPE_CHECKING:  # A type checker would otherwise accept any name from this module.

    def __getattr__(name):
        """Offer the errors of a model call here too. They load on first use, because they build on this module."""
        if name.endswith("Error") and name in (llm := import_module("bandstand.runtime.llm")).__all__:
            return getattr(llm, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
