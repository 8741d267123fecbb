"""What a front end may ask about workflows."""

from bandstand.runtime.api.command import Command
from bandstand.runtime.api.options import Options
from bandstand.runtime.base.frozen import frozen

HOW_TO_ADD = "Write one as .agents/workflows/NAME/WORKFLOW.md: a prompt, below any settings in YAML."


@frozen
class WorkflowInfo:
    """A workflow as people are shown it."""

    name: str
    description: str
    prompt: str
    # Its file, its limits and so on, each with a title.
    facts: list[tuple[str, str]]
    # How its latest run went; empty before the first.
    last_run: str
    # What it asks for that the user has not yet allowed, and the version that they would be trusting.
    wants: list[str]
    digest: str


@frozen
class WorkflowListing:
    """The workflows of a project, and a line on each file that was skipped."""

    workflows: list[WorkflowInfo]
    skipped: list[str]


@frozen
class Launch:
    """One run of a workflow, with its file and the user's choices put together."""

    name: str
    prompt: str
    options: Options
    # The options as they would be without the file.
    base: Options
    until: str | None
    limit_ms: int | None
    warnings: list[str]


class ListWorkflows(Command[WorkflowListing]):
    """List the workflows, as their files now stand."""


class TrustWorkflow(Command[None]):
    """Allow what this version of a project's workflow asks for."""

    name: str
    digest: str


class PrepareWorkflow(Command[Launch]):
    """Work out a run by hand. `options` are the chat's, and hold wherever the file is silent."""

    name: str
    options: Options


class RunWorkflow(Command[None]):
    """Begin a prepared run in this conversation, and send its prompt. Its policy lasts only as long as the run."""

    launch: Launch


class WithoutWorkflow(Command[Options]):
    """These options without what this conversation's workflow chose, which the next conversation must not inherit."""

    options: Options


class BeginWorkflow(Command[None]):
    """Count the work that follows as a run of a workflow. It is refused while another run of it goes on."""

    name: str
    run_id: str
    scheduled: bool = False
    limit_ms: int | None = None
