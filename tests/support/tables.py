"""The tables in the docs that are made from the code. `make docs` writes them, and a test checks them."""

import inspect
import pkgutil
import re
from importlib import import_module
from itertools import groupby
from pathlib import Path

from bandstand import runtime
from bandstand.app.chat_app import ChatApp
from bandstand.app.command_list import COMMANDS
from bandstand.app.keymap import bindings_by_id
from bandstand.runtime.engine.feature_list import TOOLBOX
from bandstand.runtime.llm.providers import PROVIDERS, key_variable
from bandstand.runtime.tools.tool import FunctionTool

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def keys():
    sections = []
    for title, members in groupby(bindings_by_id(ChatApp.KEY_OWNERS).items(), key=lambda item: item[1][0]):
        rows = [
            (", ".join(f"`{key}`" for key in each.key.split(",")), each.description, f"`{name}`")
            for name, (_, each) in members
            if each.description
        ]
        sections.append(f"### {title}\n\n{table(('Keys', 'Does', 'Id'), rows)}")
    return "\n\n".join(sections)


def commands():
    def names(command):
        usage = f"{command.name} {command.arguments}".strip()
        return ", ".join(f"`/{each}`" for each in (usage, *command.aliases))

    return table(("Command", "Does"), [(names(each), each.description) for each in COMMANDS])


def defined_tools():
    found = {}
    for package in ("tools", "team", "features"):
        folder = [str(Path(runtime.__path__[0], package))]
        for each in pkgutil.walk_packages(folder, f"{runtime.__name__}.{package}."):
            module = import_module(each.name)
            for owner in (module, *(kind for kind in vars(module).values() if inspect.isclass(kind))):
                found |= {tool.name: tool for tool in vars(owner).values() if isinstance(tool, FunctionTool)}
    return found


def tools():
    def row(group, tool):
        schema = tool.parameters
        arguments = ", ".join(name if name in schema["required"] else f"[{name}]" for name in schema["properties"])
        summary = re.split(r"(?<=\.) ", tool.description)[0]
        return group, f"`{tool.name}({arguments})`", tool.risk.name.lower(), summary

    defined = defined_tools()
    rows = [row(group, defined[name]) for group, names in TOOLBOX.groups.items() for name in names]
    return table(("Group", "Tool", "Risk", "As the model is told"), rows)


def providers():
    rows = [(each.title, f"`{key_variable(name)}`", f"`{each.default_model}`") for name, each in PROVIDERS.items()]
    return table(("Provider", "Key", "Model"), rows)


def filled(text):
    makers = {each.__name__: each for each in (keys, commands, tools, providers)}
    pattern = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    return pattern.sub(lambda match: f"<!-- {match[1]} -->\n{makers[match[1]]()}\n<!-- end -->", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text()))
