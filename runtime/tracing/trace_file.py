"""Reads the parts of an ATIF file that a replay needs, from any program that writes the format."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from bandstand.runtime.base.files import decode_document, read_start
from bandstand.runtime.base.home import short_path
from bandstand.runtime.exceptions import TraceError
from bandstand.runtime.tracing.trajectory import AGENT_NAME, EXTRA_VERSION


def _joined(content: object) -> object:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "\n".join(str(part.get("text") or "") for part in content)
    return content


Text = Annotated[str, BeforeValidator(_joined)]


class _Part(BaseModel):
    """The base of the file's objects, in which a null counts as a missing key."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: object) -> object:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Extra(_Part):
    """What Bandstand adds to a trajectory, a step or a call."""

    version: Any = None
    name: str = ""
    purpose: str = ""
    group: bool = False
    parallel: bool = False
    inputs: dict[str, Any] | None = None
    author: str = ""
    interrupted: bool = False
    undone: bool = False
    before_hooks: str | None = None
    finish_reason: str = "stop"
    rationed: bool = False
    provider: str = ""
    provider_fields: dict[str, Any] = Field(default_factory=dict)
    problem: str = ""
    estimated: bool = False


class _WithExtra(_Part):
    """An object that may carry Bandstand's additions under `extra`."""

    extra: Extra = Field(default_factory=Extra)

    @field_validator("extra", mode="before")
    @classmethod
    def _only_our_own(cls, extra: object, info: ValidationInfo) -> object:
        """Ignore `extra` unless Bandstand wrote the file, since another program may use its keys for other things."""
        return extra if info.context else {}


class SavedCall(_WithExtra):
    """A tool call that the model made in a step."""

    tool_call_id: str
    function_name: str
    arguments: dict[str, Any]


class _Result(_Part):
    """What came of one tool call, or of a reply's code."""

    content: Text = ""


class _Observation(_Part):
    """The results that followed a step."""

    results: list[_Result] = Field(default_factory=list)


class _Metrics(_WithExtra):
    """The token counts of a step's model call."""

    prompt_tokens: int = 0
    completion_tokens: int = 0


class SavedStep(_WithExtra):
    """One message of a trajectory. A reply also has its tool calls and their results."""

    step_id: int
    source: Literal["system", "user", "agent"]
    message: Text
    reasoning_content: str = ""
    tool_calls: list[SavedCall] = Field(default_factory=list)
    observation: _Observation = Field(default_factory=_Observation)
    metrics: _Metrics = Field(default_factory=_Metrics)
    is_copied_context: bool = False
    llm_call_count: int = 1


class SavedRun(_WithExtra):
    """One agent's trajectory, with those of the agents that it started."""

    schema_version: str = Field("ATIF-v1.7", pattern=r"^ATIF-v1\.")
    agent: _WithExtra
    steps: list[SavedStep]
    subagent_trajectories: list["SavedRun"] = Field(default_factory=list)


def read_trace(path: Path) -> SavedRun:
    name = short_path(path)
    try:
        data = json.loads(decode_document(read_start(path, sys.maxsize)))
        writer = data.get("agent") if isinstance(data, dict) else None
        is_ours = isinstance(writer, dict) and writer.get("name") == AGENT_NAME
        saved = SavedRun.model_validate(data, context=is_ours)
    except OSError as error:
        raise TraceError(f"Cannot read the trace {name}: {error.strerror}.") from error
    except json.JSONDecodeError as error:
        raise _damaged(name, f"line {error.lineno}, column {error.colno}", error.msg) from error
    except RecursionError as error:
        raise _damaged(name, "its top", "nested too deeply") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise _damaged(name, place.lstrip(".") or "its top", problem) from error
    except ValueError as error:
        raise _damaged(name, "its top", "a number is too long") from error
    if isinstance(saved.extra.version, int) and saved.extra.version > EXTRA_VERSION:
        raise TraceError(f"A newer Bandstand wrote {name}: upgrade to replay it.")
    return saved


def _damaged(name: str, place: str, problem: str) -> TraceError:
    return TraceError(f"The trace {name} is damaged at {place} ({problem}): correct it, or record it again.")
