"""The Context tools that face the user: the todo list, and questions."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from bandstand.runtime.approvals.requests import Requests
from bandstand.runtime.base.text import one_line
from bandstand.runtime.hooks.results import Risk, ToolResult
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.subagents.agent import Agent
from bandstand.runtime.subagents.team import Team
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.tool import tool
from bandstand.runtime.updates import Asked


class Todo(BaseModel, defer_build=True):
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


def todo_lines(agent: Agent) -> str:
    return "\n".join(f"- [{todo['status']}] {todo['text']}" for todo in agent.facts.get("todos", []))


@dataclass(eq=False)
class Planning:
    team: Team
    requests: Requests

    @tool(Risk.READ, parallel=False)
    async def manage_todos(
        self, context: ToolContext, todos: Annotated[list[Todo], Field(max_length=50)]
    ) -> ToolResult:
        """Replace your todo list, which the user sees. Keep one item in progress, and update it as you go."""
        agent = self.team.agents[context.bench.agent]
        agent.note(todos=[{"text": one_line(todo.text, 300), "status": todo.status} for todo in todos])
        summary = f"{sum(todo.status == 'done' for todo in todos)} of {len(todos)} done"
        return ToolResult(todo_lines(agent) or "The list is empty.", display={"summary": summary})

    @tool(Risk.READ)
    async def ask_user_question(
        self, context: ToolContext, question: str, choices: Annotated[list[str], Field(max_length=9)] | None = None
    ) -> ToolResult:
        """Ask the user something that only they can settle, and wait. They may pick a choice or write freely."""
        request = Asked(context.bench.agent, new_id(), "question", "asks", body=question, choices=choices or [])
        answer = await self.requests.ask(request)
        if not answer.yes or not answer.text:
            return ToolResult("The user chose not to answer. Use your judgement.", display={"summary": "no answer"})
        return ToolResult(f"The user answered: {answer.text}", display={"summary": answer.text}, value=answer.text)
