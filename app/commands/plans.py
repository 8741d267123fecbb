"""`/plan`, and what the keys of a plan's card do."""

from bandstand.app import desktop
from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import markdown
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.guidance import POLICIES
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.runtime.api.options import POLICY_NAMES, PolicyName
from bandstand.runtime.api.updates import Asked
from bandstand.runtime.base.text import revealed
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.plans.commands import (
    AcceptPlan,
    EditPlan,
    ForgetPlan,
    ReadPlan,
    SetPlanMode,
    check_named_in,
)
from bandstand.widgets.choices import Choice

# The value of a choice that makes a goal is its check, behind this mark.
_GOAL = "goal:"


async def plan(app: ChatApp, argument: str) -> None:
    word = argument.lower()
    if word == "off":
        await app.request(SetPlanMode(on=False))
        app.notify("Plan mode is off.")
    elif word in ("show", "clear"):
        if not (accepted := await app.request(ReadPlan())):
            raise BandstandError("No plan has been accepted in this conversation.")
        if word == "show":
            await app.dialog(Pager("The accepted plan", markdown(accepted)))
        else:
            await app.request(ForgetPlan())
            app.notify("The plan is no longer kept through compaction.")
    else:
        await app.request(SetPlanMode())
        if word not in ("", "on"):
            app.chat.view_agent(app.view.lead)
            app.chat.send(argument)


async def read_plan(app: ChatApp, request: Asked) -> None:
    pager = Pager("The plan", markdown(revealed(request.body)), actions={"y": "accept", "e": "edit"})
    if (key := await app.dialog(pager)) and app.chat.card.request is request:
        await (accept_plan if key == "y" else edit_plan)(app, "")


async def edit_plan(app: ChatApp, _: str) -> None:
    if request := _plan_on_card(app):
        await app.request(EditPlan(desktop.edit_externally(app, request.body)))


async def accept_plan(app: ChatApp, _: str) -> None:
    """Backing out of either question leaves the plan on its card."""
    if not (request := _plan_on_card(app)) or not (policy := await _choose_policy(app)):
        return
    picker = Picker(
        "How is it carried out?",
        _ways(request.body, app.view.status.check),
        text="A goal goes on until its check passes. Type a command to use that as the check.",
        verb="start",
        preview=lambda choice: revealed(choice.value.removeprefix(_GOAL)),
        as_typed=lambda command: Choice(_GOAL + command, "As a goal", revealed(command), "your check"),
    )
    if picked := await app.dialog(picker):
        as_goal = picked.value.startswith(_GOAL)
        await app.request(AcceptPlan(request.id, policy, as_goal, picked.value.removeprefix(_GOAL)))


def _plan_on_card(app: ChatApp) -> Asked | None:
    request = app.chat.card.request
    return request if request and request.kind == "plan" else None


async def _choose_policy(app: ChatApp) -> PolicyName | None:
    current = app.view.status.policy
    choices = [Choice(name, name, words, "in force" if name == current else "") for name, words in POLICIES.items()]
    if not (picked := await app.dialog(Picker("Accept the plan, under which policy?", choices, start=current))):
        return None
    policy = next(name for name in POLICY_NAMES if name == picked.value)
    if policy == "high-risk" != current:
        warning = "Every agent may then run any command and change any file, with no sandbox."
        return policy if await app.dialog(Confirm("Stop asking altogether?", warning, "use high-risk")) else None
    return policy


def _ways(plan: str, projects_check: str) -> list[Choice]:
    checks = {check_named_in(plan): "the plan's check", projects_check: "the project's check"}
    return [
        Choice("", "In one turn", "it ends when the agent says so"),
        *(Choice(_GOAL + check, "As a goal", revealed(check), whose) for check, whose in checks.items() if check),
        Choice(_GOAL, "As a goal", "the agent proposes a check"),
    ]
