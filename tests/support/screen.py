"""Driving the real chat through Textual's pilot."""

from textual import events

from bandstand.app.screens.dialog import Dialog
from bandstand.runtime.api.commands.team import ListJobs
from bandstand.widgets.canvas import Canvas
from support.driving import until


class User:
    def __init__(self, pilot):
        self.pilot, self.app, self.chat = pilot, pilot.app, pilot.app.chat

    @property
    def view(self):
        return self.app.view

    @property
    def draft(self):
        return self.chat.composer.text

    def lines(self):
        """The screen's text, row by row."""
        return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

    def text(self):
        return "\n".join(self.lines())

    def child(self, name):
        return next((agent for agent in self.view.subagents() if agent.name == name), None)

    async def opened(self):
        await until(lambda: self.view.status)
        return self

    async def press(self, *keys):
        """Quicker than the pilot's own, which waits for the process to fall idle."""
        for key in keys:
            character = key if len(key) == 1 else " " if key == "space" else None
            self.app.post_message(events.Key("space" if key == " " else key, character))
        await self.settle()

    async def settle(self):
        done = []
        self.app.call_later(done.append, True)
        await until(lambda: done or not self.app.is_running)

    async def type(self, text):
        await self.press(*text)

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.settle()

    async def send(self, text):
        await self.press(*text, "enter")

    async def sees(self, *texts):
        try:
            await until(lambda: all(text in self.text() for text in texts))
        except AssertionError:
            raise AssertionError(f"{texts} never showed in:\n{self.text()}") from None

    async def no_longer_sees(self, text):
        await until(lambda: text not in self.text())

    async def dialog(self, title):
        def ready():
            screen = self.app.screen
            return isinstance(screen, Dialog) and title in screen.heading and screen.footer.size.width

        await until(ready)
        await self.sees(title)

    async def back_in_chat(self):
        await until(lambda: self.app.screen is self.chat)

    async def idle(self):
        await self.caught_up()  # Otherwise the view might not know yet of a turn that has just begun.
        await until(lambda: self.view.lead.ended_at and not self.view.busy and not self.app.unread)

    async def caught_up(self):
        """Wait until the runtime has had every command so far, and the view has all the news that they caused."""
        await self.app.request(ListJobs())

    async def card(self):
        await until(lambda: self.chat.card.ready)
        return self.chat.card.request

    async def reaches(self, name, state):
        await until(lambda: self.child(name) and self.child(name).state == state)

    def place_of(self, text):
        y, line = next((y, line) for y, line in enumerate(self.lines()) if text in line)
        return line.index(text), y

    async def click(self, text):
        await self.pilot.click(offset=self.place_of(text))

    def redraw(self):
        self.chat.action_redraw()
        for canvas in self.app.screen.query(Canvas):
            canvas.redraw()
