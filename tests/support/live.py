"""Live conversations, seen from a test: in this process through clients, and in others through the command line."""

import json
import os
import subprocess
import threading
from contextlib import suppress

import psutil

from bandstand.runtime.api.client import Parted
from bandstand.runtime.api.commands.turns import Answer, AnswerRequest
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.updates import DraftReturned
from bandstand.runtime.api.view import ConversationView
from support.driving import alive, wait_until
from support.terminal import BANDSTAND


class Front:
    """A front end with no screen, which serves its client on a thread."""

    def __init__(self, client, *, serve=True):
        self.client, self.view, self.parted, self.drafts, self.snapshots = client, ConversationView(), None, [], 0
        client.listen(self._take)
        self.thread = threading.Thread(target=client.serve, daemon=True)
        if serve:
            self.thread.start()

    def _take(self, batch):
        for news in batch:
            if isinstance(news, Snapshot):
                self.view = news.into_view()
                self.snapshots += 1
            elif isinstance(news, Parted):
                self.parted = news.how
            elif isinstance(news, DraftReturned):
                self.drafts.append(news.text)
            else:
                self.view.apply(news)

    def do(self, command):
        return self.client.send(command).result(60)

    def text(self, agent="lead"):
        return "\n".join(entry.text for entry in self.view.agents[agent].entries)

    def sees(self, text):
        wait_until(lambda: text in self.text())

    def asked(self, words=""):
        return wait_until(
            lambda: next((each for each in list(self.view.requests.values()) if words in each.title), None)
        )

    def answer(self, words="", yes=True):
        self.do(AnswerRequest(self.asked(words).id, Answer(yes)))

    def ends(self):
        self.thread.join(60)
        assert not self.thread.is_alive()


def bandstand(*arguments):
    return subprocess.run([BANDSTAND, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)


def ps():
    return json.loads(bandstand("ps", "--json").stdout)


def hang_up(terminal):
    os.close(terminal.master)
    terminal.master = os.open(os.devnull, os.O_RDONLY)
    terminal.process.wait(60)


def processes_of(home):
    """What a test has started with this home, wherever it has gone since."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get("BANDSTAND_HOME") == str(home.data) and alive(process.pid):
                found.append(process)
    return [process for process in found if process.pid != os.getpid()]


def none_is_left(home):
    """Fail if a process of this test's stays, and end it."""
    try:
        wait_until(lambda: not processes_of(home), 20)
    finally:
        for process in processes_of(home):
            with suppress(psutil.Error):
                process.kill()
