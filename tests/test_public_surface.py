"""A program written against a release keeps working in every later one.

`fixtures/surface/` records what the first release offered. Later versions may offer more, and may add to the record.
When a test here fails, mend the code: never regenerate the record, and never change or remove a line of it.
This file imports only public modules, so that it holds however the internal ones are arranged.
"""

import dataclasses
import inspect
import io
import json
import pkgutil
import re
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.metadata import entry_points
from inspect import Parameter
from pathlib import Path

import click
import pytest

from bandstand.runtime import ConfigOverride, Conversation, Options, hooks, llm, scope, updates
from support.server import WAIT, Reply, call, cast, spawn
from support.terminal import BANDSTAND

TESTS = Path(__file__).parent


def record(name):
    return json.loads((TESTS / "fixtures" / "surface" / f"{name}.json").read_text())


PYTHON, COMMAND_LINE, OUTPUT, MANUAL = map(record, ("python", "command_line", "output", "manual"))

# Python: imports, signatures and classes.

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters_of(function):
    """The parameters by name. A dataclass field with a factory has the factory's result as its default."""
    parameters = dict(inspect.signature(function).parameters)
    for field in dataclasses.fields(function) if dataclasses.is_dataclass(function) else ():
        if field.init and field.default_factory is not dataclasses.MISSING:
            parameters[field.name] = parameters[field.name].replace(default=field.default_factory())
    return parameters


def signature_breaks(released, function):
    """Yield each way in which a call that fitted the released signature could fail now.

    A signature is recorded as Python, such as `async (self, prompt, limit=5)`. A default of `...` stands for one that
    cannot be written down, such as the current time.
    """
    prefix, _, source = released.removesuffix(")").partition("(")
    old, new = parameters_of(eval(f"lambda {source}: None")), parameters_of(function)
    if (prefix == "async ") != (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)):
        yield "it changed between plain and async"
    old_order, new_order = ([name for name in each if each[name].kind in POSITIONAL] for each in (old, new))
    if new_order[: len(old_order)] != old_order:
        yield f"the positional parameters were {old_order}, and are {new_order}"
    for name, was in old.items():
        if was.kind in VARIADIC:
            if all(each.kind != was.kind for each in new.values()):
                yield f"{was} is gone"
            if was.kind is Parameter.VAR_POSITIONAL and len(new_order) > len(old_order):
                yield f"a new parameter takes what went to {was}"
        elif name not in new or new[name].kind in VARIADIC:
            yield f"{name} is gone"
        elif new[name].kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} is now {new[name].kind.description}"
        elif was.default is not Parameter.empty:
            default = new[name].default
            if default is Parameter.empty or was.default not in (..., default):
                yield f"the default of {name} was {was.default!r}, and is {default!r}"
    for name, now in new.items():
        if name not in old and now.kind not in VARIADIC and now.default is Parameter.empty:
            yield f"the new parameter {name} is required"


def has_attribute(kind, name):
    """Whether instances have this field or property. A method of that name does not count."""
    if hasattr(kind, name):
        return not callable(getattr(kind, name)) or name in getattr(kind, "__dataclass_fields__", ())
    return any(name in inspect.get_annotations(each) for each in kind.__mro__)


def breaks(released, found):
    """Yield each way in which a function, class or constant falls short of its record."""
    if "same_as" in released:  # The rest of its record is under that other name.
        if found is not pkgutil.resolve_name(released["same_as"]):
            yield f"it is no longer {released['same_as']}"
        return
    if "value" in released and found != released["value"]:
        yield f"it is no longer {released['value']!r}"
    if "signature" in released:
        yield from signature_breaks(released["signature"], found)
    for base in released.get("bases", []):
        if not issubclass(found, pkgutil.resolve_name(base)):
            yield f"it is no longer a subclass of {base}"
    for name in released.get("attributes", []):
        if not has_attribute(found, name):
            yield f"the attribute {name} is gone"
    for name, value in released.get("constants", {}).items():
        if getattr(found, name, None) != value:
            yield f"{name} is no longer {value!r}"
    for name, signature in released.get("methods", {}).items():
        if callable(method := getattr(found, name, None)):
            yield from (f"in {name}(), {problem}" for problem in signature_breaks(signature, method))
        else:
            yield f"the method {name} is gone"
    for name in set(getattr(found, "__abstractmethods__", ())) - set(released.get("methods", {})):
        yield f"subclasses must now write {name}"
    for effect in released.get("accepts", []):
        if not issubclass(getattr(hooks.effects, effect), found.accepts):
            yield f"it no longer accepts {effect}"


@pytest.mark.parametrize("path", PYTHON["modules"])
def test_a_module_keeps_its_names_and_their_signatures(path):
    module, problems = import_module(path), []
    for name, released in PYTHON["modules"][path].items():
        found = breaks(released, getattr(module, name)) if hasattr(module, name) else ["it is gone"]
        problems += [f"{path}.{name}: {problem}" for problem in found]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("path", PYTHON["packages_with_all"])
def test_a_star_import_keeps_its_names(path):
    assert set(PYTHON["modules"][path]) <= set(import_module(path).__all__)


def test_submodules_are_attributes_after_a_bare_import():
    # Importing a submodule sets the attribute anyway, so each one is tried with nothing of ours imported.
    program = """
import sys

for path in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("bandstand")]:
        del sys.modules[name]
    import bandstand.runtime

    eval(path)
"""
    subprocess.run([sys.executable, "-c", program, *PYTHON["reached_by_attribute"]], check=True)


def test_attributes_that_a_constructor_sets(tmp_path):
    pool, backend = hooks.BudgetPool(cost_budget=1, calls_budget=2), llm.BaseLLM("any", temperature=0)
    assert (pool.cost, pool.calls, pool.cost_budget, pool.calls_budget) == (0, 0, 1, 2)
    assert (backend.model, backend.request_defaults) == ("any", {"temperature": 0})
    assert llm.RateLimitError("Slow down.", retry_after=3).retry_after == 3
    for observer in (hooks.PrintLogger(), hooks.FileLogger(tmp_path / "log"), hooks.ATIFTrace(tmp_path / "trace")):
        assert observer.error is None
    conversation = Conversation(id="mine", folder=tmp_path)
    assert (conversation.id, conversation.folder) == ("mine", tmp_path.resolve())


def test_hooks_overrides_and_scopes_are_context_managers():
    pool = hooks.BudgetPool(calls_budget=1)
    with pool as entered, ConfigOverride(llm=llm.BaseLLM("any")), scope(glossary={}):
        assert entered is pool


# The command line.


def installed_commands(monkeypatch):
    """The parameters of every command, by the words that call it."""
    started = []
    monkeypatch.setattr(click.Command, "main", lambda command, *args, **kwargs: started.append(command))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # The program reconfigures both streams.
        entry_points(group="console_scripts")["bandstand"].load()()

    def walk(words, command, parent):
        context = click.Context(command, parent, **command.context_settings)
        yield words, command.get_params(context)
        for name in command.list_commands(context) if isinstance(command, click.Group) else ():
            yield from walk(f"{words} {name}", command.get_command(context, name), context)

    # Without a command, the arguments go to an unlisted one that opens the chat.
    root = started[0]
    chat = root.get_command(click.Context(root), "chat")
    return dict(walk("bandstand", root, None)) | {"bandstand [PROMPT]": chat.params}


def describe(parameter):
    """What someone who types a flag or an argument must know of it."""
    is_switch = getattr(parameter, "is_flag", False)
    return {
        "takes": "nothing" if is_switch else "many" if parameter.multiple or parameter.nargs != 1 else "one",
        "required": parameter.required,
        "choices": list(getattr(parameter.type, "choices", [])),
        "default": parameter.default if not is_switch and isinstance(parameter.default, str | int | float) else None,
    }


def parameter_breaks(released, parameter):
    now = describe(parameter)
    if now["takes"] != released["takes"]:
        yield f"it took {released['takes']}, and takes {now['takes']}"
    if now["required"] and not released.get("required"):
        yield "it is now required"
    if now["choices"] and not ("choices" in released and set(released["choices"]) <= set(now["choices"])):
        yield f"it now accepts only {now['choices']}"
    if "default" in released and now["default"] != released["default"]:
        yield f"its default was {released['default']!r}"


def command_breaks(released, parameters):
    options = [each for each in parameters if isinstance(each, click.Option)]
    flags = {flag: each for each in options for flag in (*each.opts, *each.secondary_opts)}
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    # Flags are matched by each of their spellings, and arguments by their position.
    matched = [
        (flag, was, flags.get(flag)) for names, was in released.get("flags", {}).items() for flag in names.split()
    ]
    for position, (name, was) in enumerate(released.get("arguments", {}).items()):
        matched.append((name, was, arguments[position] if position < len(arguments) else None))
    for name, was, parameter in matched:
        yield from (f"{name}: {each}" for each in (parameter_breaks(was, parameter) if parameter else ["it is gone"]))
    known = [parameter for _, _, parameter in matched]
    yield from (f"{each.opts[0]}: it is new and required" for each in parameters if each.required and each not in known)


def test_commands_keep_their_arguments_and_flags(monkeypatch):
    commands, problems = installed_commands(monkeypatch), []
    for words, released in COMMAND_LINE.items():
        found = command_breaks(released, commands[words]) if words in commands else ["is gone"]
        problems += [f"{words} {problem}" for problem in found]
    assert not problems, "\n".join(problems)


# What a run tells a script, a subscriber or a hook.

JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
# The keys of these objects are data, such as paths and dates. The record has a star in their place.
KEYED_BY_DATA = ("files.files", "spend.byDay", "spend.byModel", "spend.byAgent")


def shape(path, value):
    """Yield a line such as `run.toolCalls[].id: string` for a JSON value, and for everything inside it."""
    yield path  # The record gives no type for a key that may be null, so any value satisfies it.
    if value is not None:
        yield f"{path}: {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, each in value.items():
            yield from shape(f"{path}.{'*' if path in KEYED_BY_DATA else key}", each)
    elif isinstance(value, list):
        for each in value:
            yield from shape(f"{path}[]", each)


def shape_of_events(events):
    """The shape of each type of event. The `display` of a tool's result is also given under the tool's name."""
    lines, tools = set(), {}
    for event in events:
        lines.update(shape(event["type"], event))
        message = event.get("message", {})
        tools |= {each["id"]: each["function"]["name"] for each in message.get("tool_calls", [])}
        if message.get("role") == "tool":
            lines.update(shape(f"display of {tools[message['tool_call_id']]}", message["display"]))
    return lines


def assert_keeps(name, lines):
    missing = sorted(set(OUTPUT[name]) - set(lines))
    assert not missing, "\n".join([f"Missing from {name}:", *missing])


def bandstand(*arguments):
    return subprocess.run([BANDSTAND, *arguments], input="", capture_output=True, text=True, check=False)


@pytest.fixture
def busy_turn(server, project):
    """Scripts a turn with a retry, todos, an edit, a command, code that calls a tool, a subagent and a move."""
    (project / "tune.txt").write_text("verse\n")
    (project / "parts").mkdir()
    lead = [
        call("manage_todos", todos=[{"text": "Edit the tune", "status": "in_progress"}]),
        call("read_file", path="tune.txt"),
        call("edit_file", path="tune.txt", old="verse", new="chorus"),
        call("execute_command", command="echo played"),
        call("run_code", code="print(await ls())"),
        spawn("scout"),
        WAIT,
        call("cd", path="parts"),
        "Done.",
    ]
    team = cast(lead, scout=[call("post_to_blackboard", text="Found it."), "Nothing more."])
    server.respond = lambda request: Reply(status=500) if len(server.requests) == 1 else team(request)


def test_every_type_of_event_keeps_its_fields():
    for event_type, fields in OUTPUT["event fields"].items():
        kind = updates.UPDATE_TYPES[event_type]
        required = [name for name, each in parameters_of(kind).items() if each.default is Parameter.empty]
        event = kind(**dict.fromkeys(required, "")).to_json()
        assert event["type"] == event_type
        assert {"agent", "at", *fields} <= set(event), event_type


def test_run_and_spend_keep_their_json(busy_turn):
    done = bandstand("run", "--json", "--events", "--approval-policy", "high-risk", "Edit the tune.")
    assert done.returncode == 0, done.stdout
    assert_keeps("run --json", shape("run", json.loads(done.stdout)))
    assert_keeps("run --events", shape_of_events(map(json.loads, done.stderr.splitlines())))
    assert_keeps("spend --json", shape("spend", json.loads(bandstand("spend", "--json").stdout)))


def test_a_failed_run_keeps_its_json():
    done = bandstand("run", "--json")
    assert done.returncode == 2
    assert_keeps("run --json, failed", shape("run", json.loads(done.stdout)))


async def test_subscribers_and_hooks_get_plain_dicts(busy_turn):
    seen, results = [], []

    class Watcher(hooks.Hook):
        def on_tool_call_complete(self, event):
            results.append(event.result)

    conversation = Conversation(Options(approval_policy="high-risk"), hooks=[Watcher()])
    conversation.subscribe(seen.append)
    async with conversation:
        turn = await conversation.ask("Edit the tune.")
    assert turn.ok
    assert [name for name in PYTHON["attributes_of_a_turns_total"] if not hasattr(turn.total, name)] == []

    messages = [update.message for update in seen if update.type == "message"]
    dicts = {
        "update.facts": [update.facts for update in seen if update.type == "facts"],
        "update.status": [update.status for update in seen if update.type == "status"],
        "update.display": [update.display for update in seen if update.type == "inner_call"],
        "update.message": messages,
        "message['display']": [message["display"] for message in messages if "display" in message],
        "ToolResult.display": [result.display for result in results],
    }
    for name, values in dicts.items():
        assert {type(value) for value in values} == {dict}, name
        # A program may also write them as JSON, with no encoder of its own.
        assert json.loads(json.dumps(values))
    events = [json.loads(json.dumps(update.to_json())) for update in seen]
    assert_keeps("run --events", shape_of_events(events))


# Settings, slash commands, key bindings and tools. test_manual.py holds the manual's tables equal to the code, so a
# name that is still in its table still exists. The commands and tools that test_interface.py pins are not repeated.


@pytest.fixture(scope="module")
def table_rows():
    """The cells of every row of every table in the manual."""
    lines = [line for page in (TESTS.parent / "docs").rglob("*.md") for line in page.read_text().splitlines()]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines if line.startswith("| ")]


def test_settings_keep_their_names_and_defaults(table_rows):
    listed = {(row[0].strip("`"), row[1].strip("`") or "null") for row in table_rows if len(row) == 3}
    assert {(name, json.dumps(default)) for name, default in MANUAL["settings"].items()} - listed == set()


@pytest.mark.parametrize(
    ("kind", "column"), [("model settings", 0), ("agent file fields", 0), ("slash commands", 0), ("key bindings", -1)]
)
def test_names_that_people_type_stay(table_rows, kind, column):
    listed = {name for row in table_rows for name in re.findall(r"`([^` ]+)[^`]*`", row[column])}
    assert set(MANUAL[kind]) - listed == set()


def test_tools_keep_their_arguments(table_rows):
    # The rows of the table of tools have four cells, and brackets mark an optional argument.
    calls = [re.fullmatch(r"`(\w+)\((.*)\)`", row[1]) for row in table_rows if len(row) == 4]
    listed = {each[1]: re.findall(r"[^, ]+", each[2]) for each in calls if each}
    for name, released in MANUAL["tools"].items():
        kept, added = listed[name][: len(released)], listed[name][len(released) :]
        assert len(kept) == len(released), name
        assert all(now in (was, f"[{was}]") for was, now in zip(released, kept, strict=True)), name
        assert all(argument.startswith("[") for argument in added), name
