"""Google's generateContent."""

import base64
import json
import math
import re
import uuid

from support.formats.base import (
    Format,
    Refusal,
    add_user_part,
    chat_call,
    chat_picture,
    check_tool_names,
    counts,
    data_event,
    parsed_arguments,
    pieces,
)
from support.formats.request import text_of

PATH = re.compile(r"(?:/v1\w*)*/models/(?P<model>[^/:]+):(?P<method>generateContent|streamGenerateContent)")
FINISH_REASONS = {
    None: "STOP",
    "stop": "STOP",
    "tool_calls": "STOP",
    "length": "MAX_TOKENS",
    "content_filter": "SAFETY",
}
STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
# Google documents these for calls that another model made.
DUMMY_SIGNATURES = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
# The SDK's type for each field of a request, or for its items if it is a list.
FIELD_TYPES = {
    "contents": "Content",
    "systemInstruction": "Content",
    "tools": "Tool",
    "toolConfig": "ToolConfig",
    "generationConfig": "GenerationConfig",
    "safetySettings": "SafetySetting",
}


class Gemini(Format):
    """POST /v1beta/models/{model}:generateContent, and :streamGenerateContent."""

    def __init__(self, numbers):
        super().__init__(numbers)
        self._signatures = {*DUMMY_SIGNATURES, *map(_encoded, DUMMY_SIGNATURES)}

    def read(self, request):
        address, body = PATH.fullmatch(request.path), _camel(request.body)
        request.model, request.streams = address["model"], address["method"] == "streamGenerateContent"
        declared = [each for tool in body.get("tools", []) for each in _camel(tool).get("functionDeclarations", [])]
        request.tools = [each["name"] for each in declared]
        request.max_tokens = _camel(body.get("generationConfig", {})).get("maxOutputTokens")
        if "systemInstruction" in body:
            request.messages.append({"role": "system", "content": text_of(body["systemInstruction"]["parts"])})
        for content in body["contents"]:
            _add_as_chat(request.messages, content)

    def check_types(self, request):
        from google.genai import types
        from pydantic import ValidationError

        for name, value in _camel(request.body).items():
            if name in ("model", "cachedContent", "serviceTier"):
                continue
            if name not in FIELD_TYPES:
                raise Refusal(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
            for item in value if isinstance(value, list) else [value]:
                try:
                    getattr(types, FIELD_TYPES[name]).model_validate_json(json.dumps(item))
                except ValidationError as error:
                    raise Refusal(f"Invalid JSON payload received at '{name}': {error}") from None

    def check(self, request):
        contents, awaited = request.body["contents"], []
        check_tool_names(request.tools)
        for content in contents:
            if content.get("role", "user") not in ("user", "model"):
                raise Refusal("Please use a valid role: user, model.")
            if not content.get("parts"):
                raise Refusal("contents.parts must not be empty.")
            if sorted(_names(content, "functionResponse")) != sorted(awaited):
                raise Refusal(
                    "Please ensure that the number of function response parts is equal to the number of function call "
                    "parts of the function call turn."
                )
            awaited = _names(content, "functionCall")
        if contents[-1].get("role") == "model":
            raise Refusal("Please ensure that multiturn requests end with a user role or a function response.")
        if not re.match(r"gemini-[12]\b", request.model):
            self._check_signatures(contents)

    def _check_signatures(self, contents):
        """Only the current turn is checked. It starts at the user's last message that holds no result."""
        for content in reversed(contents):
            if content.get("role") != "model" and not _names(content, "functionResponse"):
                return
            if calls := [part for part in _parts(content) if "functionCall" in part]:
                if "thoughtSignature" not in calls[0]:
                    raise Refusal("Function call is missing a thought_signature in functionCall parts.")
                if calls[0]["thoughtSignature"] not in self._signatures:
                    raise Refusal("Corrupted thought signature.")

    def error(self, refusal):
        status = STATUSES.get(refusal.status, "UNAVAILABLE")
        return {"error": {"code": refusal.status, "message": refusal.message, "status": status}}

    def overflow(self, request, window):
        return Refusal(
            f"The input token count ({request.prompt_tokens}) exceeds the maximum number of tokens allowed ({window})."
        )

    def limit_headers(self, allowance):
        return {}

    def limit_error(self, request, allowance):
        message = "Resource has been exhausted (e.g. check quota)."
        if allowance.exceeded == "tokens":
            message = (
                "You exceeded your current quota, please check your plan and billing details.\n* Quota exceeded for "
                "metric: generativelanguage.googleapis.com/generate_content_paid_tier_input_token_count, "
                f"limit: {allowance.tokens}, model: {request.model}"
            )
        body = self.error(Refusal(message, status=429))
        if allowance.retry_in is not None:
            delay = f"{math.ceil(allowance.retry_in)}s"
            body["error"]["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
        return body

    def whole(self, request, reply):
        return _last_response(request, reply, self._reply_parts(reply, size=len(reply.text + reply.reasoning) + 1))

    def stream(self, request, reply):
        yield b""
        for part in self._reply_parts(reply, reply.size):
            yield data_event(_response(request, [part]))
        yield data_event(_last_response(request, reply, [{"text": ""}]))

    def _reply_parts(self, reply, size):
        parts = [{"text": piece, "thought": True} for piece in pieces(reply.reasoning, size)]
        parts += [{"text": piece} for piece in pieces(reply.text, size)]
        calls = [{"functionCall": {"name": name, "args": parsed_arguments(given)}} for name, given in reply.calls]
        if calls:
            calls[0]["thoughtSignature"] = reply.signature or _encoded(f"sign{uuid.uuid4().hex}")
            self._signatures.add(calls[0]["thoughtSignature"])
        return parts + calls


def _response(request, parts, **facts):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0} | facts
    return {"candidates": [candidate], "modelVersion": request.model}


def _last_response(request, reply, parts):
    usage = reply.usage
    if counted := counts(request, reply):
        usage = {"promptTokenCount": counted[0], "candidatesTokenCount": counted[1] - reply.hidden}
        usage |= {"thoughtsTokenCount": reply.hidden, "totalTokenCount": sum(counted)}
    finish = FINISH_REASONS.get(reply.finish, reply.finish)
    return _response(request, parts, finishReason=finish) | {"usageMetadata": usage}


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


def _camel(fields):
    """Google takes each field's name in snake case too."""
    return {re.sub(r"_(\w)", lambda found: found[1].upper(), name): value for name, value in fields.items()}


def _parts(content):
    return [_camel(part) for part in content.get("parts", [])]


def _names(content, kind):
    return [part[kind]["name"] for part in _parts(content) if kind in part]


def _add_as_chat(messages, content):
    parts = _parts(content)
    if content.get("role") == "model":
        message = {"role": "assistant", "content": text_of([part for part in parts if not part.get("thought")])}
        if calls := [part["functionCall"] for part in parts if "functionCall" in part]:
            message["tool_calls"] = [
                chat_call(each.get("id", each["name"]), each["name"], json.dumps(each.get("args", {})))
                for each in calls
            ]
        messages.append(message)
        return
    for part in parts:
        if result := part.get("functionResponse"):
            # A result must be an object, so a client wraps plain text in one.
            values = list(result["response"].values())
            text = values[0] if len(values) == 1 and isinstance(values[0], str) else json.dumps(result["response"])
            messages.append({"role": "tool", "tool_call_id": result.get("id", result["name"]), "content": text})
        elif media := part.get("inlineData"):
            add_user_part(messages, chat_picture(f"data:{_camel(media)['mimeType']};base64,{media['data']}"))
        elif "text" in part:
            add_user_part(messages, {"type": "text", "text": part["text"]})
