"""The scripted server, in a process of its own so that it never delays a measurement. A keyword picks the reply."""

import multiprocessing
import re
import time

from support.server import Reply, ScriptedServer, call

# Marks are single characters, since a program may draw only those cells of a word that changed.
ANSWER, END = "Ψ", "Ω"
SECONDS = 9
# Under a rate limit, each child makes this many calls, and each call takes this long.
CALLS_A_CHILD, CALL_SECONDS = 3, 1.0
_SECTION = """## Step {0}

The **parser** reads `config.json` once, and keeps what it finds for [later](https://example.com/{0}). A broken file
is *reported*, and the last good version stays in use until someone mends it.

- It checks each key against the schema
- It keeps comments, and the order of keys

```python
def load_{0}(path: str) -> dict:
    with open(path) as file:
        return {{key: value for key, value in parse(file) if value is not None}}
```

| Key | Default | Meaning |
|---|--:|---|
| `retries` | {0} | How often a call is tried again |

"""


def mark(number):
    return chr(0x4E00 + number)


def markdown(characters):
    text = "".join(_SECTION.format(number) for number in range(characters // len(_SECTION) + 2))
    return text[: text.rfind("## Step", 0, characters + 7)]


def paced(text, chunks_a_second, seconds=SECONDS):
    text = f"{text}\n\n{END}"
    chunks = chunks_a_second * seconds
    size = -(-len(text) // chunks)
    return Reply(text, size=size, pace=seconds / (len(text) / size))


class Script:
    def __init__(self):
        # When each thing happened, by the clock that all processes share.
        self.times = {}

    def __call__(self, request):
        if not request.body.get("stream") or not request.tools:
            return "A title"
        said = [message for message in request.messages if message["role"] == "user"][-1]
        word, number = (re.findall(r"bench-(\w+)(?: (\d+))?", str(said["content"])) or [("", "")])[-1]
        again = request.messages[-1]["role"] == "tool"
        self.times.setdefault(f"{word}-again" if again else word, []).append(time.monotonic())
        return getattr(self, word, self.hello)(int(number or 0), request, again)

    def hello(self, number, request, again):
        return ANSWER

    def turn(self, number, request, again):
        return Reply(f"{markdown(1300)}{mark(number)}", size=200)

    def stream(self, number, request, again):
        return paced(markdown(12 * 200 * SECONDS), 200)

    def code(self, number, request, again):
        lines = (f"value_{at} = compute({at}, 'name')  # step {at}" for at in range(number))
        return paced("```python\n" + "\n".join(lines) + "\n```", 200, SECONDS * number // 3000)

    def table(self, number, request, again):
        rows = (f"| {at} | `src/module_{at}.py` | {at * 7 % 1000} | **checked** today |" for at in range(number))
        return paced(
            "| N | File | Lines | State |\n|--:|---|--:|---|\n" + "\n".join(rows), 200, SECONDS * number // 500
        )

    def children(self, number, request, again):
        if again:
            return END
        return [call("map_subagents", task="bench-child", inputs=list(range(number))), call("wait_subagents")]

    def child(self, number, request, again):
        reply = paced(markdown(12 * 50 * SECONDS), 50)
        reply.text = reply.text.removesuffix(END)
        return reply

    def limited(self, number, request, again):
        if again:
            return END
        return [call("map_subagents", task="bench-worker", inputs=list(range(number))), call("wait_subagents")]

    def worker(self, number, request, again):
        if request.step < CALLS_A_CHILD - 1:
            return Reply(calls=[call("ls")], think_seconds=CALL_SECONDS)
        self.times.setdefault("worked", []).append(time.monotonic())
        return Reply("Done.", think_seconds=CALL_SECONDS)

    def review(self, number, request, again):
        if again:
            return END
        child = call("spawn_subagent", name="rewriter", task="bench-rewriter", isolation="worktree")
        return [child, call("wait_subagents")]

    def rewriter(self, number, request, again):
        return "Done." if again else call("execute_command", command="sed -i.old s/compute/measure/ *.py && rm *.old")

    def stop(self, number, request, again):
        if again:
            return ANSWER
        return [call("spawn_subagent", name=f"victim{number}", task="bench-victim"), call("wait_subagents")]

    def victim(self, number, request, again):
        if not again:
            return call("execute_command", command="echo $$ > pid; exec sleep 600", background=True)
        return paced("word " * 3000, 50, 60)


def _serve(pipe):
    server, script = ScriptedServer(), Script()
    server.respond, server.check_types = script, False
    pipe.send((server.root, server.url))
    while question := pipe.recv():
        if isinstance(question, dict):
            server.limit(**question)
            pipe.send("limited")
        elif question == "closed":
            while not server.requests[-1].closed and server.active:
                time.sleep(0.0005)
            pipe.send(time.monotonic())
        else:
            pipe.send(script.times)


class Model:
    def __enter__(self):
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=[theirs], daemon=True)
        self._process.start()
        self.root, self.url = self._pipe.recv()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def times(self, word):
        self._pipe.send("times")
        return self._pipe.recv().get(word, [])

    def limit(self, **settings):
        self._pipe.send(settings)
        self._pipe.recv()

    def closed_at(self):
        """Wait until the client has hung up on the latest request."""
        self._pipe.send("closed")
        return self._pipe.recv()
