"""The features of every conversation, and the names of all built-in tools."""

from bandstand.runtime.config.toolbox import DELEGATION, SHELL, Toolbox, ToolGroup
from bandstand.runtime.features.background.feature import Background
from bandstand.runtime.features.briefs.feature import Briefs
from bandstand.runtime.features.code.feature import Code
from bandstand.runtime.features.copies.feature import PrivateCopies
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.features.goals.feature import Goals
from bandstand.runtime.features.mcp.feature import Mcp
from bandstand.runtime.features.media.feature import Media
from bandstand.runtime.features.memory.feature import Memory
from bandstand.runtime.features.notes.feature import Notes
from bandstand.runtime.features.patching.feature import Patching
from bandstand.runtime.features.planning.feature import Planning
from bandstand.runtime.features.plans.feature import Plans
from bandstand.runtime.features.reloading.feature import Reloading
from bandstand.runtime.features.roles.feature import Roles
from bandstand.runtime.features.situation.feature import Situation
from bandstand.runtime.features.skills.feature import Skills
from bandstand.runtime.features.web.feature import Web
from bandstand.runtime.features.workflows.feature import Workflows

# Their tools, and their parts of the prompt, reach the model in this order.
FEATURES: tuple[type[Feature], ...] = (
    Patching,
    PrivateCopies,
    Skills,
    Roles,
    Planning,
    Web,
    Code,
    Memory,
    Notes,
    Media,
    Mcp,
    Reloading,
    Background,
    Situation,
    Briefs,
    Goals,
    Plans,
    Workflows,
)

_FILE_TOOLS = ("read_file", "ls", "find", "grep", "cd", "write_file", "edit_file")
_TEAM_TOOLS = ("spawn_subagent", "map_subagents", "wait_subagents", "list_subagents", "steer_subagent")
_BOARD_TOOLS = ("post_to_blackboard", "read_blackboard")
TOOLBOX = Toolbox(
    [
        ToolGroup("Files", _FILE_TOOLS, about="read and search files"),
        ToolGroup(SHELL, ("execute_command", "read_command_output", "stop_command"), about="run commands"),
        ToolGroup(DELEGATION, (*_TEAM_TOOLS, *_BOARD_TOOLS), about="start and manage subagents"),
        ToolGroup("Context", ("retrieve_tool_result",)),
        *(feature.group for feature in FEATURES if feature.group),
    ]
)
