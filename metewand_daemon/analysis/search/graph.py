"""The commits of a range, and the lines through them that a search follows."""

from collections.abc import Container

from msgspec import Struct


class CommitNode(Struct, frozen=True):
    parents: list[str]
    subject: str
    date: str  # of committing, as YYYY-MM-DD
    tags: list[str] = []


class CommitGraph(Struct, frozen=True):
    """`start`, and what `end` has that it lacks, by hash. Parents come before their children."""

    start: str
    end: str
    commits: dict[str, CommitNode]

    def main_line(self) -> list[str]:
        """Lists the commits from `start` to `end`, by first parents wherever those lead there."""
        descendants = {self.start}
        for name, commit in self.commits.items():
            if not descendants.isdisjoint(commit.parents):
                descendants.add(name)
        line = [self.end]
        while line[-1] != self.start:
            line.append(next(it for it in self.commits[line[-1]].parents if it in descendants))
        return line[::-1]

    def branch(self, tip: str, own: Container[str]) -> list[str]:
        """Lists a branch's `own` first parents, oldest first, after the commit it forked from."""
        line = [tip]
        while line[-1] in own and (parents := self.commits[line[-1]].parents):
            line.append(parents[0])
        return line[::-1]

    def between(self, old: str, new: str) -> list[str]:
        """Lists the range's commits that `new` has and `old` lacks, oldest first."""
        if new in self.commits and self.commits[new].parents == [old]:
            return [new]
        added = self._ancestors(new) - self._ancestors(old) - {self.start}
        return [it for it in self.commits if it in added]

    def _ancestors(self, tip: str) -> set[str]:
        found, pending = set[str](), [tip]
        while pending:
            if (name := pending.pop()) in self.commits and name not in found:
                found.add(name)
                pending += self.commits[name].parents
        return found
