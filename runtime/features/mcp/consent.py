"""Which servers may start: the user's trust in each file, and the servers that they have turned off."""

from pathlib import Path
from typing import Any, Literal

from bandstand.runtime.approvals.rules import ProjectFile
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.features.mcp.config import ServerFile
from bandstand.runtime.features.mcp.spec import ServerSpec


@frozen
class ConfiguredServer:
    """The entry that applies to a server's name, with the file that it came from and whether it may start."""

    spec: ServerSpec
    path: Path
    # Why it must not start.
    held: Literal["", "disabled", "not trusted"] = ""


class Consent:
    """What the user decided about the servers that apply in one workspace."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self._workspace = workspace
        self._project = ProjectFile(home, workspace)
        # A file in the home folder applies everywhere, so the answer on it is kept as that folder's.
        self._user = ProjectFile(home, Path.home().resolve())

    def trusts(self, file: ServerFile) -> bool | None:
        """None until the user has answered for the file as it now stands."""
        if not file.needs_trust:
            return True
        if file.tool:
            kept, key = self._where_kept(file)
            answer = _answers_by_file(kept).get(key)
        else:
            answer = self._project.read().get("mcpTrust")
        if not isinstance(answer, dict) or answer.get("digest") != file.digest:
            return None
        return answer.get("trusted") is True

    def decide(self, file: ServerFile, trusted: bool) -> None:
        answer = {"digest": file.digest, "trusted": trusted}
        if file.tool:
            kept, key = self._where_kept(file)
            kept.update(mcpTrustByFile=_answers_by_file(kept) | {key: answer})
        else:
            self._project.update(mcpTrust=answer)

    def _where_kept(self, file: ServerFile) -> tuple[ProjectFile, str]:
        kept, folder = (self._project, self._workspace) if file.of_project else (self._user, Path.home())
        return kept, file.path.relative_to(folder).as_posix()

    def awaited(self, files: list[ServerFile]) -> list[ServerFile]:
        """The untrusted files, the highest first. One that only repeats the names of higher files is left out."""
        found = []
        taken: set[str] = set()
        for file in reversed(files):
            wanted = {name for name, spec in file.servers.items() if not spec.disabled}
            if wanted - taken and not self.trusts(file):
                found.append(file)
            taken.update(file.servers)
        return found

    def disabled(self) -> set[str]:
        names = self._project.read().get("mcpDisabled")
        return {str(name) for name in names} if isinstance(names, list) else set()

    def disable(self, name: str, disabled: bool) -> None:
        names = self.disabled()
        if disabled:
            names.add(name)
        else:
            names.discard(name)
        self._project.update(mcpDisabled=sorted(names))

    def entries(self, files: list[ServerFile]) -> dict[str, ConfiguredServer]:
        """Every server by name. One that is not trusted never hides one that is."""
        trusted: dict[str, ConfiguredServer] = {}
        untrusted: dict[str, ConfiguredServer] = {}
        disabled = self.disabled() if any(file.servers for file in files) else set()
        for file in files:
            is_trusted = self.trusts(file)
            for name, spec in file.servers.items():
                if is_trusted:
                    is_off = spec.disabled or name in disabled
                    trusted[name] = ConfiguredServer(spec, file.path, "disabled" if is_off else "")
                else:
                    untrusted[name] = ConfiguredServer(spec, file.path, "disabled" if spec.disabled else "not trusted")
        return dict(sorted((untrusted | trusted).items()))


def _answers_by_file(kept: ProjectFile) -> dict[str, Any]:
    answers = kept.read().get("mcpTrustByFile")
    return answers if isinstance(answers, dict) else {}
