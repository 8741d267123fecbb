"""The media tools, and what `@picture.png` does."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.files import write_whole
from bandstand.runtime.base.media import media_type, read_media
from bandstand.runtime.base.text import well_formed
from bandstand.runtime.config.choices import Choices
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.features.errands import run_errand
from bandstand.runtime.features.feature import Attachment, Feature
from bandstand.runtime.features.media.companions import MAX_PROMPT_CHARACTERS, AttachedMedia, Companions
from bandstand.runtime.features.media.generation import GENERATIONS
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Intent, Risk, ToolResult
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import ToolContext
from bandstand.runtime.tools.files import reading
from bandstand.runtime.tools.tool import Action, Tool, tool
from bandstand.runtime.workspace.boundary import real_paths

# The endings that a generated file may have, the usual one first. Every speech model can write WAV.
FORMATS = {"image": ("png", "jpg", "jpeg", "webp"), "audio": ("wav", "mp3", "flac", "aac", "opus"), "video": ("mp4",)}
_SAME_FORMAT = {"jpg": "jpeg", "opus": "ogg"}

Prompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]


class Media(Feature):
    """Lets an agent have companion models examine and make pictures, sound and video.

    Its tools exist only for an agent whose file binds a companion, so they need no further grant.
    """

    group = ToolGroup("Media", ("analyze_media", "generate_media"), granted="always")

    def __init__(self, choices: Choices, team: Team, equipment: Equipment) -> None:
        self._equipment = equipment
        self._companions = Companions(choices)
        self._attached = AttachedMedia(team, self._companions)

    def hooks(self, agent: Agent) -> Iterable[Hook]:
        return [self._attached]

    def tools(self) -> Iterable[Tool]:
        offered = {"analyze": self.analyze_media, "generate": self.generate_media}
        return [each for verb, each in offered.items() if self._companions.bound(verb)]

    async def attach(self, agent: Agent, path: Path) -> Attachment | None:
        if not path.is_file() or not (media := await THREADS.run(read_media, path)):
            return None
        llm = self._equipment.llm(agent)
        name = agent.bench.show(path)
        has_vision = await THREADS.run(lambda: llm.info.vision)
        why = media.why_not_shown(has_vision)
        if not why:
            return Attachment(f'<image path="{name}">It is attached.</image>', (media.url,))
        if media.kind not in self._companions.bound("analyze"):
            raise ToolError(f'{why}: bind an "analyze:{media.kind}" companion in the agent\'s file.')
        return Attachment(self._attached.expect(agent, name, media))

    @tool(Risk.READ)
    def analyze_media(self, context: ToolContext, path: str, question: Prompt = "") -> Action:
        """Have a specialist model examine an image, audio or video file, and report what it finds."""

        async def perform(real: Path) -> ToolResult:
            if not (media := await THREADS.run(read_media, real)):
                raise ToolError("This is not a picture, sound or video in a common format. For text use read_file.")
            evidence = await self._companions.analyze(context.run, media, question)
            return ToolResult(evidence, display=Display(summary=self._companions.bound("analyze").get(media.kind, "")))

        return reading(context, path, "send a file to a companion model", perform)

    @tool(Risk.WRITE)
    async def generate_media(
        self,
        context: ToolContext,
        prompt: Prompt,
        path: str = "",
        kind: Literal["image", "audio", "video"] | None = None,
        seconds: Annotated[int, Field(ge=1, le=60)] = 4,
    ) -> Action:
        """Have a specialist model make an image, speech or a video, as a new file.

        Args:
            prompt: What to show, or the exact words to speak.
            path: Ending in .png, .wav, .mp3 or .mp4.
            seconds: A video's length.
        """
        if not prompt.strip():
            raise ToolError("The prompt is empty.")
        medium, name = self._destination(kind, path)
        named = context.bench.locate(name)
        ending = Path(name).suffix[1:].lower()
        paths = await THREADS.run(real_paths, named)
        shown = context.bench.show(paths[0])
        backend = self._companions.backend("generate", medium)
        errand = GENERATIONS[medium](backend, well_formed(prompt), file_format=ending, seconds=seconds)

        def check() -> None:
            # An existing file is never replaced, since no diff could show the user what would be lost.
            if os.path.lexists(paths[0]) or real_paths(named) != paths:
                raise ToolError(f"{shown} already exists, so nothing was written. Choose a new name.")
            folder = next(each for each in paths[0].parents if os.path.lexists(each))
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise ToolError(f"{context.bench.show(folder)} is not a folder that can be written to.")

        async def perform() -> ToolResult:
            await THREADS.run(check)  # Before anything is paid for.
            await run_errand(context.run, errand, f"generating {medium}")
            if not errand.data:
                raise ToolError("A hook answered in the companion's place, so there is no file.")
            await THREADS.run(check)
            await THREADS.run(write_whole, paths[0], errand.data)
            made = media_type(errand.data) or ""
            size = f"{len(errand.data):,} bytes"
            text = f"Created {shown} ({size})."
            if not made.endswith(_SAME_FORMAT.get(ending, ending)):
                text += f" Despite its name, it holds {made}."
            return ToolResult(text, display=Display(summary=size if path else f"{shown}, {size}"), value=shown)

        try:
            await THREADS.run(check)
        except ToolError as error:
            return Action.failing(Intent(Risk.READ, "read a file", shown, reads=paths), error)
        return Action(Intent(Risk.WRITE, f"generate {medium} with {errand.model}", shown, writes=paths), perform)

    def _destination(self, kind: str | None, path: str) -> tuple[str, str]:
        """The kind of media and the file's name, when either may be missing."""
        if not path:
            kind = kind or next(iter(self._companions.bound("generate")))
            return kind, f"{kind}-{new_id()[:6]}.{FORMATS[kind][0]}"
        allowed = {ending: each for each, endings in FORMATS.items() if kind in (None, each) for ending in endings}
        if (ending := Path(path).suffix[1:].lower()) not in allowed:
            raise ToolError(f"The path must end in one of: {', '.join('.' + each for each in allowed)}.")
        return allowed[ending], path
