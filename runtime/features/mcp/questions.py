"""A server's questions to the user (elicitation), put on the card one field at a time."""

import re
from typing import Any

from bandstand.runtime.api.updates import Asked, Notice
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import head_and_tail, one_line
from bandstand.runtime.features.mcp.spec import is_address
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.notices import Notices

MAX_FIELDS = 20
MAX_MESSAGE = 4000
MAX_OPTIONS = 100
# The card numbers its choices with one key each.
MAX_CHOICES = 9
NO_VALUE = "-"
_LEAVE_OUT = "Leave it out"
_BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} of them",
    "maxItems": "at most {} of them",
}

Data = dict[str, Any]


@frozen
class FormField:
    """One value that a server asks for: how to put it to the user, and how to read what they type."""

    name: str
    schema: Data
    required: bool

    @property
    def is_list(self) -> bool:
        return self.schema.get("type") == "array"

    @property
    def options(self) -> dict[str, Any]:
        """The values to choose from, by their labels."""
        schema = self.schema.get("items") if self.is_list else self.schema
        if not isinstance(schema, dict):
            return {}
        if schema.get("type") == "boolean":
            return {"Yes": True, "No": False}
        titled = (each for each in _listed(schema.get("oneOf") or schema.get("anyOf")) if isinstance(each, dict))
        pairs = [(each.get("title") or each["const"], each["const"]) for each in titled if "const" in each]
        values, names = _listed(schema.get("enum")), _listed(schema.get("enumNames"))
        pairs += zip(names if len(names) == len(values) else values, values, strict=True)
        options: dict[str, Any] = {}
        for title, value in pairs[:MAX_OPTIONS]:
            label = one_line(str(title))
            options[one_line(f"{label} ({value})", 400) if label in options else label] = value
        return options

    @property
    def choices(self) -> list[str]:
        """What the card offers. A typed value gets none, since the digit 1 would then mean the first choice."""
        labels = [*self.options] if self.required or "default" in self.schema else [*self.options, _LEAVE_OUT]
        return labels if self.options and not self.is_list and len(labels) <= MAX_CHOICES else []

    def wording(self) -> str:
        schema = self.schema
        parts = [
            ": ".join(
                one_line(str(each), 500)
                for each in (schema.get("title") or self.name, schema.get("description"))
                if each
            )
        ]
        if self.options and not self.choices:
            parts.append(f"{'Any, with commas between, of' if self.is_list else 'One of'}: {', '.join(self.options)}")
        kind = {"integer": "a whole number", "number": "a number"}.get(str(schema.get("type")), schema.get("format"))
        limits = [kind, *(words.format(schema[key]) for key, words in _BOUNDS.items() if key in schema)]
        if limits := [one_line(str(each)) for each in limits if each]:
            parts.append(f"Give {', '.join(limits)}")
        if (default := schema.get("default")) is not None:
            labels = {str(value): label for label, value in self.options.items()}
            shown = ", ".join(labels.get(str(each), str(each)) for each in _listed(default) or [default])
            parts.append(f"Type {NO_VALUE} for the default: {one_line(shown) or 'nothing'}")
        elif not (self.required or self.choices):
            parts.append(f"Type {NO_VALUE} to leave it out")
        return " ".join(part if part.endswith((".", "?", "!")) else f"{part}." for part in parts)

    def read(self, typed: str) -> Any:
        """The value, or None to leave it out. A `ValueError` says what is wrong with it."""
        from jsonschema import Draft202012Validator, FormatChecker

        if typed in (NO_VALUE, _LEAVE_OUT, "") and typed not in self.options:
            if self.required and self.schema.get("default") is None:
                raise ValueError("this one cannot be left out")
            return self.schema.get("default")
        if self.is_list:
            value = [self._one(each.strip()) for each in ([typed] if typed in self.options else typed.split(","))]
        else:
            value = self._one(typed)
        # Only the protocol's own keywords are checked: a `$ref` could fetch an address, and a `pattern` never end.
        rules = {key: bound for key, bound in self.schema.items() if key in _BOUNDS and isinstance(bound, int | float)}
        validator = Draft202012Validator(
            rules | {"format": str(self.schema.get("format"))}, format_checker=FormatChecker()
        )
        if error := next(validator.iter_errors(value), None):
            raise ValueError(error.message)
        return value

    def _one(self, typed: str) -> Any:
        if options := self.options:
            known = {"y": True, "n": False} if self.schema.get("type") == "boolean" else {}
            known |= {str(value).casefold(): value for value in options.values()}
            known |= {label.casefold(): value for label, value in options.items()}
            if typed.casefold() not in known:
                raise ValueError(f'"{typed}" is not one of the choices')
            return options.get(typed, known[typed.casefold()])
        if (kind := self.schema.get("type")) not in ("integer", "number"):
            return typed
        if not re.fullmatch(r"[-+]?\d{1,30}" if kind == "integer" else r"[-+]?(\d{1,30}\.?\d*|\.\d+)", typed):
            raise ValueError(f'"{typed}" is not a {"whole " if kind == "integer" else ""}number')
        return float(typed) if "." in typed else int(typed)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


@frozen
class Questions:
    """Answers a server's request for input with what the user says. The model sees neither question nor answer."""

    requests: Requests
    notices: Notices

    async def __call__(self, server: str, agent: str, request: Data) -> Data:
        server = one_line(server, 60)
        message = head_and_tail(redact(request["message"]), MAX_MESSAGE)
        fields = _fields(request.get("requestedSchema") or {})
        if not self.requests.can_answer:
            problem = "nobody is here to answer"
        elif len(fields) > MAX_FIELDS:
            problem = f"it has more than the limit of {MAX_FIELDS} fields"
        elif "url" in request and not is_address(request["url"]):
            problem = "it leads to something other than a web address"
        elif fields:
            return await self._fill(server, agent, message, fields)
        else:
            return await self._confirm(server, agent, message, request.get("url", ""))
        self.notices.warn_once(f'The MCP server {server} asked "{one_line(message)}" and got no answer: {problem}.')
        return {"action": "cancel"}

    async def _confirm(self, server: str, agent: str, message: str, address: str) -> Data:
        title = f"The MCP server {server} asks"
        if address:
            # In the transcript the address can be opened or copied, and it is still there after the card has gone.
            self.notices.publish(Notice(agent, f"{title} you to open {one_line(address, 4000)}", passing=True))
            title += " you to open a page. Will you?"
            message += f"\n\n{one_line(address, 4000)}"
        answer = await self.requests.put_to_user(Asked(agent, id=new_id(), kind="confirm", title=title, body=message))
        if not answer.yes:
            return {"action": "decline"}
        return {"action": "accept"} if address else {"action": "accept", "content": {}}

    async def _fill(self, server: str, agent: str, message: str, fields: list[FormField]) -> Data:
        content: Data = {}
        for number, field in enumerate(fields, 1):
            title = f"relays a question from the MCP server {server}"
            title += f" ({number} of {len(fields)})" if len(fields) > 1 else ""
            complaint = ""
            while True:
                body = _as_plain_markdown("\n\n".join(filter(None, [complaint, message, field.wording()])))
                request = Asked(agent, id=new_id(), kind="question", title=title, body=body, choices=field.choices)
                if not (answer := await self.requests.put_to_user(request)).yes:
                    return {"action": "decline"}
                try:
                    content[field.name] = field.read(answer.text.strip())
                    break
                except ValueError as error:
                    complaint = f"Try again: {one_line(str(error))}."
        return {"action": "accept", "content": {name: value for name, value in content.items() if value is not None}}


def _fields(schema: Data) -> list[FormField]:
    properties, required = schema.get("properties"), _listed(schema.get("required"))
    listed = properties.items() if isinstance(properties, dict) else ()
    return [FormField(name, each if isinstance(each, dict) else {}, name in required) for name, each in listed]


def _as_plain_markdown(text: str) -> str:
    """The card draws a question as Markdown, in which a server could hide where a link leads."""
    return re.sub(r"([\\`*_\[<&~])", r"\\\1", text)
