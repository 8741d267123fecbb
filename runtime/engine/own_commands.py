"""The user's `!command`."""

import asyncio
from contextlib import nullcontext

from bandstand.runtime.api.updates import LEAD, OwnCommand
from bandstand.runtime.approvals.shell_rules import only_reads
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.secrets import redact
from bandstand.runtime.base.text import head_and_tail
from bandstand.runtime.engine.own_shell import in_own_shell
from bandstand.runtime.llm.messages import new_id, user_message
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.shell import finish_command, start_command

MAX_OUTPUT_CHARACTERS = 20_000


async def run_own_command(team: Team, command: str) -> None:
    """Run a command without approval. The lead reads its output with the next message."""
    lead = team.lead
    call_id = f"own_{new_id()}"
    printed: list[str] = []
    lead.bench.publish(OwnCommand(LEAD, call_id, command))
    output, display = "", Display(status="interrupted")
    try:
        with nullcontext() if only_reads(command) else lead.workspace.recorder.user_at_work():
            job = await start_command(lead.bench, in_own_shell(command), lead.bench.folder)
            result = await finish_command(lead.bench, job, call_id, None, printed.append)
        output, display = result.text, Display(status="error" if result.is_error else "ok").updated(result.display)
    except (OSError, ValueError) as error:
        output, display = f"The command could not start: {error}", Display(status="error")
    except asyncio.CancelledError:
        output = "".join(printed) + "\n[interrupted]"
        raise
    finally:
        output = redact(head_and_tail(output, MAX_OUTPUT_CHARACTERS))
        text = f"[Bandstand] The user ran a command themselves.\n$ {command}\n{output}"
        message = user_message(
            text, "runtime", display.updated(Display(command=command, output=output, call_id=call_id))
        )
        lead.bench.publish(OwnCommand(LEAD, call_id, command, output, dict(display)))
        if lead.live:
            team.tell(lead, message)
        else:
            lead.history.append(message)
