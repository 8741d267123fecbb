"""Seeded nonsense for a terminal: keys, mouse events, pastes and resizes."""

import random
import string

from support.masher_plugin import ASK_TO_CATCH_UP, CAUGHT_UP

# A card takes y, Y and Ctrl+Y as a yes, and a then Enter. The palette, on Ctrl+P, offers the same actions.
APPROVING = "yYa\x19\x10"
# These are left out: NUL, Ctrl+Z, which would stop the program, and Esc, which has its own weight.
CONTROLS = [chr(code) for code in range(1, 32) if code not in (0x1A, 0x1B)]
CHARACTERS = [*string.ascii_lowercase, *"GNPXY123 @/\\[]é你🎺\u200d\u0301"]
NAMED_KEYS = [
    *(f"\x1b[{modifier}{letter}" for letter in "ABCDHF" for modifier in ("", "", "1;2", "1;3", "1;5")),
    *("\x1b[3~", "\x1b[5~", "\x1b[6~", "\x1b[Z", "\x1bOP", "\x1b\r", "\x1b[13;2u", "\x1bb", "\x1bd", "\x1b\x7f"),
    *("\x1b[I", "\x1b[O", "\x1b\t", "\x1b[99999999999u", "\x1b[<", "\x7f", "\x7f"),
]
COMMANDS = "help new resume rename fork retry undo redo diff copy reasoning agent create persona skills compact"
COMMANDS += " context cost budget approvals stop board notes mcp jobs theme quit"
PASTES = ["one line", "two\r\nlines\tand a tab", "line\n" * 30, "wide 你好 " * 40, "\x07\x08[b]", "[Paste 1: 30 lines]"]
SIZES = [(1, 1), (4, 24), (2, 50), (5, 3), (12, 6), (80, 2), (30, 10), (80, 24), (80, 24), (120, 40), (160, 50)]


class Masher:
    """Sends random events to a chat that has loaded `masher_plugin`. It never sends the keys in `left_out`."""

    def __init__(self, terminal, seed, left_out=""):
        self.terminal = terminal
        self.chance = random.Random(seed)
        self.size = (120, 40)
        self._left_out = str.maketrans("", "", left_out)

    def mash(self, events):
        """A command or a drag counts as one event, as a key does."""
        while events:
            burst = min(events, self.chance.randint(1, 12))
            self.terminal.send("".join(self._event() for _ in range(burst)).translate(self._left_out))
            self.catch_up()
            events -= burst

    def catch_up(self):
        """Wait until the chat has taken all that was sent, which also shows that it is still alive."""
        terminal = self.terminal
        terminal.raw.clear()
        terminal.send(ASK_TO_CATCH_UP)
        terminal.until(lambda: CAUGHT_UP.encode() in terminal.raw or terminal.process.poll() is not None)
        assert terminal.process.poll() is None, terminal.raw[-2000:]

    def _event(self):
        pick = self.chance.choice
        weights = {
            lambda: pick(CHARACTERS): 24,
            lambda: pick(CONTROLS): 16,
            lambda: pick(NAMED_KEYS): 18,
            lambda: pick(["\r", "\t", "\x06", "\x14", "\x18", "\x13", "\x1f"]): 10,
            # The second form is Esc in the kitty protocol, which cannot merge with the key after it.
            lambda: pick(["\x1b", "\x1b[27u", "\x1b[27u"]): 9,
            self._mouse: 14,
            lambda: f"\x1b[200~{pick(PASTES)}\x1b[201~": 2,
            lambda: f"\x03/{pick(COMMANDS.split())}\r": 2,
            lambda: "\x03go on\r": 1,
            lambda: "\x03\t": 2,
            self._resize: 2,
        }
        return self.chance.choices(list(weights), list(weights.values()))[0]()

    def _mouse(self):
        def place():
            return ";".join(str(self.chance.randint(1, length + 2)) for length in self.size)

        here, there = place(), place()
        press, drag = f"\x1b[<0;{here}M", f"\x1b[<32;{there}M"
        click, release = f"{press}\x1b[<0;{here}m", f"\x1b[<0;{there}m"
        # These are the wheel's two directions, a move, and the right button.
        others = [f"\x1b[<{button};{here}M" for button in (64, 65, 35, 2)]
        return self.chance.choice([press, drag, release, click, click + click, press + drag + release, *others])

    def _resize(self):
        self.size = self.chance.choice(SIZES)
        self.terminal.resize(*self.size)
        return ""
