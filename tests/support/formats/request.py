"""A request as a script sees it, whichever format it came in."""

import time
from dataclasses import dataclass, field


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text") or text_of(part.get("content")) for part in content)
    return content or ""


def tokens(text):
    return -(-len(text) // 4)


@dataclass
class Request:
    """`body` is the request as it came. `messages` is its history in the shape of chat completions."""

    body: dict
    headers: dict
    path: str
    model: str = ""
    streams: bool = False
    messages: list = field(default_factory=list)
    # The names of the tools.
    tools: list = field(default_factory=list)
    max_tokens: int | None = None
    # The client went away before the end.
    closed: bool = False
    finished: bool = False
    prompt_tokens: int = 0
    # What the model has produced so far, shown or not.
    completion_tokens: int = 0
    # How many of Claude's thinking blocks were dropped because the conversation before them had changed.
    dropped: int = 0
    started: float = field(default_factory=time.monotonic)
    ended: float | None = None

    def header(self, name):
        return next((value for key, value in self.headers.items() if key.lower() == name), "")

    @property
    def stored(self):
        """Whether OpenAI would keep the response."""
        return self.body.get("store") is not False

    @property
    def system(self):
        first = self.messages[0]
        return text_of(first["content"]) if first["role"] in ("system", "developer") else ""

    @property
    def task(self):
        """The first thing that this agent was told."""
        return next(text_of(message["content"]) for message in self.messages if message["role"] == "user")

    @property
    def last(self):
        return text_of(self.messages[-1]["content"])

    @property
    def step(self):
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self):
        return [text_of(message["content"]) for message in self.messages if message["role"] == "tool"]

    @property
    def is_child(self):
        return "You are a subagent" in self.system

    @property
    def is_summary(self):
        return "handover note" in self.system

    def says(self, text):
        return any(text in text_of(message.get("content")) for message in self.messages)
