"""Fuzzy search of a project's paths, a few milliseconds at a time so that typing never waits."""

import re
import time
from collections.abc import Sequence

from bandstand.widgets.choices import in_order

SHOWN = 30
PATHS_A_BATCH = 1000
STEP_SECONDS = 0.006
# Of each kind of match, only this many of the shortest are ranked.
RANKED = 200


class FileIndex:
    """Holds paths as long strings, the shortest paths first, so that the work happens inside `str.find` and `re`."""

    def __init__(self, paths: Sequence[str]) -> None:
        parents = {path.rpartition("/")[0] + "/" for path in paths if "/" in path}
        folders = sorted({each[: slash.end()] for each in parents for slash in re.finditer("/", each)})
        everything = sorted((path for path in (*paths, *folders) if "\n" not in path), key=len)
        self._original = {path.lower(): path for path in everything}
        keys = list(self._original)
        self._batches = [
            "\n".join(["", *keys[at : at + PATHS_A_BATCH], ""]) for at in range(0, len(keys), PATHS_A_BATCH)
        ]
        self._search = _Search("")

    def search(self, query: str) -> tuple[list[str], bool]:
        """The best matches so far, and whether that is final. Asking again goes on from there."""
        if query.lower() != self._search.query:
            self._search = _Search(query.lower())
        search = self._search
        deadline = time.perf_counter() + STEP_SECONDS
        while search.batches_done < len(self._batches) and time.perf_counter() < deadline:
            search.take(self._batches[search.batches_done])
        return [self._original[path] for path in search.best()], search.batches_done == len(self._batches)


class _Search:
    """The matches of one query, gathered a batch of paths at a time."""

    def __init__(self, query: str) -> None:
        self.query = query
        self.batches_done = 0
        # The three needles find paths that start with the query, that have a part that does, and that contain it.
        self._exact: dict[str, list[str]] = {needle: [] for needle in (f"\n{query}", f"/{query}", query)}
        self._loose: list[str] = []
        self._pattern = re.compile(f"\n({in_order(query)}[^\n]*+)")

    def take(self, batch: str) -> None:
        self.batches_done += 1
        for needle, found in self._exact.items():
            at = 0
            while len(found) < RANKED and (at := batch.find(needle, at)) >= 0:
                end = batch.find("\n", at + 1)
                if end < 0:
                    break
                found.append(batch[batch.rfind("\n", 0, at + 1) + 1 : end])
                at = end
        if len(self._exact[self.query]) < SHOWN and len(self._loose) < RANKED:
            self._loose += self._pattern.findall(batch)[:RANKED]

    def best(self) -> list[str]:
        found = dict.fromkeys(path for paths in (*self._exact.values(), self._loose) for path in paths if path)
        return sorted(found, key=self._rank)[:SHOWN]

    def _rank(self, path: str) -> tuple[bool, bool, bool, int]:
        query, name = self.query, path.rstrip("/").rpartition("/")[2]
        return not (name.startswith(query) or path.startswith(query)), query not in name, query not in path, len(path)
