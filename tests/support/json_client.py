"""The chat, joined to the runtime by nothing but JSON text."""

from concurrent.futures import Future

from bandstand.app.application import Application
from bandstand.runtime.api import wire
from bandstand.runtime.api.client import Client
from bandstand.runtime.host.local import LocalClient


class JsonClient(Client):
    """Writes every command, reply, error and piece of news as JSON, and passes on what it reads back."""

    def __init__(self, inner):
        self.inner = inner

    def listen(self, listener):
        self.inner.listen(lambda batch: listener([wire.decode_news(wire.encode_news(news)) for news in batch]))

    def send(self, command):
        reply = Future()

        def pass_on(sent):
            if sent.cancelled():
                reply.cancel()
            if not reply.set_running_or_notify_cancel():
                return
            try:
                error = sent.exception()
                text = wire.encode_error(error) if error else wire.encode_reply(sent.result())
                reply.set_result(wire.decode_reply(command, text))
            except Exception as error:
                reply.set_exception(error)

        self.inner.send(wire.decode_command(wire.encode_command(command))).add_done_callback(pass_on)
        return reply

    def serve(self):
        self.inner.serve()

    def stop(self):
        self.inner.stop()


def chat_app(target):
    return Application(JsonClient(LocalClient(target)), target)
