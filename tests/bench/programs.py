"""The programs that are measured, each started in an empty home folder on a pseudo-terminal."""

import json
import os
import sys
import tempfile
import termios
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.model import Model, mark
from support.terminal import BANDSTAND, Terminal

MODEL = "openai/scripted"
# Letters that appear nowhere else, so that the first sight of one is its echo.
LETTERS = [chr(code) for code in (*range(0x100, 0x130), *range(0x410, 0x450), *range(0x14A, 0x17F))]
FIRST_KEY = "λ"
BARE = """
from textual.app import App
from textual.widgets import TextArea

class Bare(App):
    def compose(self):
        yield TextArea()

Bare().run()
"""
VIBE_SETTINGS = """
active_model = "scripted"
enable_telemetry = false
enable_update_checks = false
enable_auto_update = false
[[providers]]
name = "local"
api_base = "{url}"
api_key_env_var = "OPENAI_API_KEY"
[[models]]
name = "scripted"
provider = "local"
alias = "scripted"
auto_compact_threshold = 10000000
"""


class Program(Terminal):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, emulate=False, **options)
        modes = termios.tcgetattr(self.slave)
        modes[3] &= ~termios.ECHO  # Otherwise the terminal itself would echo keys, before the program runs.
        termios.tcsetattr(self.slave, termios.TCSANOW, modes)

    def __exit__(self, *error):
        for process in self.tree()[1:]:
            with suppress(psutil.Error):
                process.kill()
        super().__exit__(*error)

    def tree(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def cpu(self):
        return sum(sum(process.cpu_times()[:4]) for process in self.tree())

    def megabytes(self):
        sizes = [process.memory_full_info() for process in self.tree()]
        return sum(getattr(size, "pss", size.uss) for size in sizes) / 1e6

    def shows(self, text, since=None, seconds=180):
        """Read until `text` is drawn, and return the time of that."""
        at, wanted, deadline = len(self.raw) if since is None else since, text.encode(), time.perf_counter() + seconds
        while self.raw.find(wanted, at) < 0:
            at = max(at, len(self.raw) - len(wanted))
            if time.perf_counter() > deadline or self.process.poll() is not None:
                raise TimeoutError(f"{text!r} was never drawn. The last output: {bytes(self.raw[-1500:])}")
            self.read()
        return time.perf_counter()

    def rest(self, seconds):
        deadline = time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            self.read(left)

    def takes_keys(self):
        """Press a key every 10 ms, and return the seconds from launch until one is drawn."""
        while FIRST_KEY.encode() not in self.raw:
            assert time.perf_counter() < self.started + 60 and self.process.poll() is None, bytes(self.raw[-1500:])
            self.send(FIRST_KEY)
            deadline = time.perf_counter() + 0.01
            while FIRST_KEY.encode() not in self.raw and (left := deadline - time.perf_counter()) > 0:
                self.read(left)
        return time.perf_counter() - self.started

    def enter(self, text):
        """Type a message in place of the draft. Enter comes apart from it, or it might pass for part of a paste."""
        self.send(f"\x15{text}")
        self.rest(0.05)
        self.send("\r")

    def echoes(self, done, keys_a_second=6):
        """Type until `done()`. Returns the milliseconds from writing each key until it was drawn."""
        waits = []
        while not done():
            letter, at, start = LETTERS[len(waits) % len(LETTERS)], len(self.raw), time.perf_counter()
            self.send(letter)
            waits.append(1000 * (self.shows(letter, at) - start))
            if len(waits) % 100 == 0:
                self.send("\x15")
            self.rest(1 / keys_a_second - (time.perf_counter() - start))
        return waits

    def echoes_until(self, text, keys_a_second=6):
        at, deadline = len(self.raw), time.perf_counter() + 300
        return self.echoes(
            lambda: self.raw.find(text.encode(), at) >= 0 or time.perf_counter() > deadline, keys_a_second
        )

    def echoes_for(self, seconds):
        deadline = time.perf_counter() + seconds
        return self.echoes(lambda: time.perf_counter() > deadline)


@dataclass
class Setting:
    """`name` is direct, messages, responses, litellm, textual or vibe."""

    name: str
    root: Path
    model: Model

    @property
    def home(self):
        return self.root / "home"

    @property
    def project(self):
        return self.root / "project"

    def warm_up(self):
        """Launch once unmeasured, so that files are compiled and cached as on a machine in use."""
        with self.start() as program:
            program.takes_keys()
            if self.name != "textual":
                program.enter("bench-turn")
                program.shows(mark(0))

    def start(self, *arguments):
        environment = {"HOME": str(self.root), "OPENAI_API_KEY": "none", "MISTRAL_API_KEY": "none"}
        if self.name == "messages":
            environment["ANTHROPIC_API_KEY"] = "none"
        environment |= {"BANDSTAND_HOME": str(self.home), "VIBE_HOME": str(self.home)}
        environment["PYTHONDONTWRITEBYTECODE"] = ""  # An installed program has its bytecode.
        program = os.environ.get("BANDSTAND", BANDSTAND)
        if self.name == "textual":
            program, arguments = sys.executable, ["-c", BARE]
        elif self.name == "vibe":
            program, arguments = os.environ["VIBE"], ["--trust", "--auto-approve"]
            (self.home / "config.toml").write_text(VIBE_SETTINGS.format(url=self.model.url))
        else:
            (self.home / "config.json").write_text(json.dumps(self._config()))
        return Program(*arguments, program=program, environment=environment, cwd=self.project)

    def _config(self):
        model, address = MODEL, self.model.url
        facts = {"inputCostPerMillion": 2, "outputCostPerMillion": 10, "contextWindow": 100_000_000}
        if self.name == "messages":
            model, address = "anthropic/claude-sonnet-5-5", self.model.root
        elif self.name == "responses":
            model, facts = "openai/gpt-6.1-sol", facts | {"api": "responses"}
        backend = "litellm" if self.name == "litellm" else "direct"
        config = {"model": model, "apiBase": address, "backend": backend, "models": {model: facts}}
        return config | {"maxLiveSubagents": 100}


@contextmanager
def setting(name):
    with tempfile.TemporaryDirectory() as scratch, Model() as model:
        made = Setting(name, Path(scratch).resolve(), model)
        made.home.mkdir()
        made.project.mkdir()
        yield made
