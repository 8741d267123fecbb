"""A typed function with a docstring becomes a tool."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from bandstand.runtime.base.executor import blocking
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.hooks.results import Intent, Risk
from bandstand.runtime.tools.arguments import understood, wrong_call
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.habits import translated

# What an argument must be, by pydantic's name for the error, and by the first word of that name.
_LIMITS = {
    "literal_error": "be {expected}",
    "greater_than": "be over {gt:g}",
    "greater_than_equal": "be at least {ge:g}",
    "less_than_equal": "be at most {le:g}",
    "too_short": "have at least {min_length} in it",
    "too_long": "have at most {max_length} in it",
    "string_too_long": "have at most {max_length} characters",
}
_KINDS = {
    "string": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "an object",
    "model": "an object",
}


@frozen
class Action:
    """A prepared call: what it would do, and how to do it once that is allowed."""

    intent: Intent
    perform: Callable[[], Any]

    @classmethod
    def failing(cls, intent: Intent, error: Exception) -> "Action":
        def perform() -> None:
            raise error

        return cls(intent, perform)


async def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await a coroutine function; run any other on the run's executor."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await blocking(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


class Tool:
    """Something that a model can call. `parameters` is the JSON Schema of its arguments."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    risk: Risk

    @property
    def schema(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    def understand(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as the model meant them, which is how hooks, the gate and `prepare` get them."""
        return understood(arguments, self.parameters, built_in=False)

    def independent(self, arguments: Mapping[str, Any]) -> bool:
        """Whether a call may run at the same time as its neighbours in a reply."""
        return self.risk is not Risk.WRITE

    async def prepare(self, context: ToolContext, arguments: Mapping[str, Any]) -> Action:
        raise NotImplementedError


@frozen
class FunctionTool(Tool):
    """What `@tool` makes. Read from an object, it is bound to that object as a method would be."""

    function: Callable[..., Any]
    name: str
    risk: Risk
    parallel: bool | Callable[[Mapping[str, Any]], bool]
    owner: object = None

    def __get__(self, owner: object, kind: type | None = None) -> "FunctionTool":
        return self if owner is None else replace(self, owner=owner)

    @property
    def description(self) -> str:  # type: ignore[override]
        return _signature(self.function).description

    @property
    def parameters(self) -> Mapping[str, Any]:  # type: ignore[override]
        return _signature(self.function).parameters

    def understand(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return translated(self.name, understood(arguments, self.parameters, built_in=True))

    def independent(self, arguments: Mapping[str, Any]) -> bool:
        return self.parallel(arguments) if callable(self.parallel) else self.parallel

    async def prepare(self, context: ToolContext, arguments: Mapping[str, Any]) -> Action:
        signature = _signature(self.function)
        leading = [] if self.owner is None else [self.owner]
        if signature.takes_context:
            leading.append(context)
        call = functools.partial(self.function, *leading, **signature.check(self.name, arguments))
        if signature.prepares:
            action: Action = await call_function(call)
            return action
        return Action(Intent(self.risk), call)


def tool(
    risk: Risk, *, parallel: bool | Callable[[Mapping[str, Any]], bool] | None = None
) -> Callable[[Callable[..., Any]], FunctionTool]:
    """Make a tool of a function or a method. One that returns an `Action` only prepares; any other acts at once."""
    if parallel is None:
        parallel = risk is not Risk.WRITE
    return lambda function: FunctionTool(function, function.__name__, risk, parallel)


def tools_of(owner: object) -> list[Tool]:
    """The tools that a module or an object defines, in their order."""
    names = vars(owner if inspect.ismodule(owner) else type(owner))
    return [getattr(owner, name) for name, value in names.items() if isinstance(value, Tool)]


@frozen
class _Signature:
    """What a function's annotations and docstring say about it as a tool."""

    description: str
    parameters: dict[str, Any]
    model: type[BaseModel]
    takes_context: bool
    prepares: bool

    def check(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            checked = self.model.model_validate(arguments)
        except ValidationError as error:
            concerned = {str(each["loc"][0]) for each in error.errors() if each["loc"]}
            problems = list(dict.fromkeys(map(_in_plain_words, error.errors())))
            raise wrong_call(name, self.parameters, problems, concerned) from None
        return {each.alias or key: getattr(checked, key) for key, each in self.model.model_fields.items()}


def _in_plain_words(error: Mapping[str, Any]) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"]).removeprefix(".")
    kind, limits = error["type"], error.get("ctx", {})
    if kind == "missing":
        return f"missing: {place}"
    if kind == "extra_forbidden":
        return f"there is no argument `{place}`"
    if kind in _LIMITS:
        return f"`{place}` must {_LIMITS[kind].format(**limits)}"
    if kind.endswith(("_type", "_parsing", "_from_float")) and (wanted := _KINDS.get(kind.partition("_")[0])):
        return f"`{place}` must be {wanted}"
    return f"`{place}` is not valid ({error['msg']})"


@functools.lru_cache(maxsize=512)
def _signature(function: Callable[..., Any]) -> _Signature:
    summary, _, documented = (inspect.getdoc(function) or "").partition("\nArgs:\n")
    notes = dict(re.findall(r"^    (\w+): (.+(?:\n {8}.+)*)", documented, re.MULTILINE))
    hints = typing.get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name != "self" and hints.get(name) is not ToolContext:
            default = ... if parameter.default is parameter.empty else parameter.default
            note = " ".join(notes.get(name, "").split()) or None
            # An alias lets a parameter have any name, even one that pydantic's models use.
            fields[f"p_{name}"] = hints.get(name, Any), Field(default, alias=name, description=note)
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)
    model = create_model(function.__name__, __config__=config, **fields)
    schema = model.model_json_schema()
    parameters = _lean(schema, schema.get("$defs", {}))
    parameters = {"type": "object", "properties": parameters["properties"], "required": parameters.get("required", [])}
    prepares = hints.get("return") is Action
    return _Signature(" ".join(summary.split()), parameters, model, ToolContext in hints.values(), prepares)


def _lean(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema without titles, references and null alternatives: shorter, and accepted by every provider."""
    schema = dict(schema)
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        # A type that refers to itself ends as a plain object.
        schema = definitions.get(name, {"type": "object"}) | schema
        definitions = {key: value for key, value in definitions.items() if key != name}
    if choices := [_lean(each, definitions) for each in schema.pop("anyOf", []) if each.get("type") != "null"]:
        schema |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    if "items" in schema:
        schema["items"] = _lean(schema["items"], definitions)
    if "properties" in schema:
        schema["properties"] = {name: _lean(each, definitions) for name, each in schema["properties"].items()}
    noise = {"title", "$defs", "additionalProperties"}
    if not schema.get("default") or schema["default"] == ".":
        noise.add("default")
    # That a count or a time is not negative goes without saying. It is still checked.
    noise.update(key for key in ("minimum", "exclusiveMinimum") if schema.get(key) == 0)
    return {key: value for key, value in schema.items() if key not in noise}
