"""The dialog for a yes or a no."""

from bandstand.app.screens.dialog import Dialog
from bandstand.widgets.canvas import bind


class Confirm(Dialog[bool]):
    """Asks a question that the user answers with y or n."""

    BINDINGS = [bind("confirm.yes", "y", "answer(True)", "Yes"), bind("confirm.no", "n", "answer(False)", "No")]

    def __init__(self, title: str, text: str, yes: str, no: str = "cancel") -> None:
        super().__init__(title, text, [("y", yes), ("n", no)])

    def action_answer(self, yes: bool) -> None:
        self.finish(yes)
