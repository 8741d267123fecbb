"""The Context tools that face the user: the todo list, and questions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from bandstand.runtime.api.state import Facts
from bandstand.runtime.api.updates import Asked
from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.text import one_line
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import Tool, tool


# One item of the todo list. It has no docstring, because that would be sent to the model in the tool's schema.
class Todo(BaseModel, defer_build=True):
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


def todo_lines(agent: Agent) -> str:
    return "\n".join(f"- [{todo['status']}] {todo['text']}" for todo in agent.facts.todos)


@dataclass(eq=False)
class Planning(Feature):
    """Lets an agent keep a todo list and ask the user questions.

    The list is one of the agent's facts, because the screen shows it and an undo rewinds it.
    """

    group = ToolGroup("Context", ("manage_todos", "ask_user_question"))

    team: Team
    requests: Requests

    def tools(self) -> Iterable[Tool]:
        return [self.manage_todos, self.ask_user_question] if self.requests.can_answer else [self.manage_todos]

    def pinned(self, agent: Agent) -> dict[str, str]:
        return {"Your todos": todo_lines(agent)}

    @tool(Risk.READ, parallel=False)
    async def manage_todos(
        self, context: ToolContext, todos: Annotated[list[Todo], Field(max_length=50)]
    ) -> ToolResult:
        """Replace your todo list, which the user sees. For work of several steps; keep one item in progress."""
        agent = self.team.agents[context.bench.agent]
        agent.update_state(Facts(todos=[{"text": one_line(todo.text, 300), "status": todo.status} for todo in todos]))
        summary = f"{sum(todo.status == 'done' for todo in todos)} of {len(todos)} done"
        return ToolResult(todo_lines(agent) or "The list is empty.", display=Display(summary=summary))

    @tool(Risk.READ)
    async def ask_user_question(
        self, context: ToolContext, question: str, choices: Annotated[list[str], Field(max_length=9)] | None = None
    ) -> ToolResult:
        """Ask the user what only they can settle, and wait for the answer."""
        request = Asked(
            context.bench.agent, id=new_id(), kind="question", title="asks", body=question, choices=choices or []
        )
        answer = await self.requests.put_to_user(request)
        if not answer.yes or not answer.text:
            return ToolResult("The user chose not to answer. Use your judgement.", display=Display(summary="no answer"))
        return ToolResult(f"The user answered: {answer.text}", display=Display(summary=answer.text), value=answer.text)
