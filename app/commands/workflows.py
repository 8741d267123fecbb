"""`/workflows`."""

from dataclasses import replace
from functools import partial

from bandstand.app.chat_app import ChatApp
from bandstand.app.commands.documents import heading, pairs, paragraph
from bandstand.app.commands.leaving import keep_going, stop_or_keep
from bandstand.app.opening import Opening
from bandstand.app.screens.confirm import Confirm
from bandstand.app.screens.pager import Pager
from bandstand.app.screens.picker import Picker
from bandstand.runtime.base.text import one_line, revealed
from bandstand.runtime.exceptions import BandstandError
from bandstand.runtime.features.workflows.commands import (
    HOW_TO_ADD,
    ListWorkflows,
    PrepareWorkflow,
    RunWorkflow,
    TrustWorkflow,
    WorkflowInfo,
)
from bandstand.widgets.choices import Choice


async def workflows(app: ChatApp, name: str) -> None:
    if app.target.is_tour:
        raise BandstandError("The tour has no workflows.")
    listing = await app.request(ListWorkflows())
    found = {each.name.casefold(): each for each in listing.workflows}
    if name:
        await _run(app, name, found.get(name.casefold()))
        return
    skipped = " ".join(f"Skipped {each}" for each in listing.skipped)
    if not found:
        raise BandstandError(skipped or f"There are no workflows. {HOW_TO_ADD}")
    choices = [Choice(key, each.name, each.description, _note(each)) for key, each in found.items()]
    start = None
    while True:
        text, preview = one_line(skipped), partial(_preview, found)
        picker = Picker("Workflows", choices, text=text, start=start, verb="run", other="read", preview=preview)
        if not (picked := await app.dialog(picker)):
            return
        info, start = found[picked.value], picked.value
        if not picked.other:
            await _run(app, info.name, info)
            return
        await app.dialog(_page(info, info.description))


def _note(info: WorkflowInfo) -> str:
    return "not trusted" if info.wants else info.last_run.partition(",")[0]


def _preview(found: dict[str, WorkflowInfo], choice: Choice) -> str:
    info = found[choice.value]
    facts = " · ".join(f"{title}: {text}" for title, text in info.facts if title != "Note")
    return f"{facts}\nLast run: {info.last_run or 'never'}\n› {one_line(info.prompt, 400)}"


def _page(info: WorkflowInfo, text: str, actions: dict[str, str] | None = None) -> Pager:
    # The prompt is not drawn as Markdown, which would hide a comment in it.
    facts = [fact for fact in info.facts if not fact[1].startswith("not trusted")]
    parts = [*pairs(facts), heading("Prompt"), *paragraph(revealed(info.prompt))]
    return Pager(f"The workflow {info.name}", parts, text=text, actions=actions or {})


async def _is_trusted(app: ChatApp, info: WorkflowInfo) -> bool:
    if not await app.dialog(_page(info, "It came with the project, and needs your trust.", {"t": "go on to trust it"})):
        return False
    wanted = f"It would {', and '.join(info.wants)}"
    if not await app.dialog(Confirm(f"Trust {info.name}, until its file changes?", wanted, "trust and run")):
        return False
    await app.request(TrustWorkflow(info.name, info.digest))
    return True


async def _run(app: ChatApp, name: str, info: WorkflowInfo | None) -> None:
    """A run is a conversation of its own. Without `info`, preparing it says what is wrong with the name."""
    if info and info.wants and not await _is_trusted(app, info):
        return
    target = await app.target_for(None)
    launch = await app.request(PrepareWorkflow(name, replace(target.options, plan=None)))
    match await stop_or_keep(app, "run it"):
        case "stop":
            options = replace(launch.options, approval_policy=target.options.approval_policy)
            await app.switch_to(replace(target, options=options))
            await app.request(RunWorkflow(launch))
        case "keep":
            await keep_going(app, Opening(target, first_command=f"/workflows {launch.name}"))
