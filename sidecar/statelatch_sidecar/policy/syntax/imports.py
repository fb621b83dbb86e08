"""Following a policy's `imports`, and joining what the files declare.

An imported file is known by its name: its path from the policy's folder. The ledger keeps each
file's text under that name, so the same walk reads a policy from a disk and from a ledger.
"""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Document, Node
from statelatch_sidecar.policy.syntax.sections import Part

FILES_LIMIT = 100

# Given a file's name and its path, returns its text, or None if there is no such file.
Reader = Callable[[str, Path], str | None]


class Imports:
    """The files that a policy imports, directly or not. They note problems in the policy's list."""

    def __init__(self, policy: Document, read: Reader, identify: Callable[[Path], str]) -> None:
        """Read the files. `identify` gives the same answer for every path to one file.

        Raises `PolicyError` if one cannot be read, since all that it declares would seem misspelt.
        """
        # By name. Each file comes after those that it imports.
        self.documents: dict[str, Document] = {}
        self._paths: dict[str, Path] = {}
        self._problems, self._read, self._identify = policy.problems, read, identify
        self._follow(policy, "", [Path(policy.file)])

    def _follow(self, importer: Document, folder: str, chain: list[Path]) -> None:
        listed = importer.root.mapping().get("imports")
        for item in listed.items() if listed else ():
            if not (written := item.text()):
                continue
            name = posixpath.normpath(posixpath.join(folder, written))
            path = chain[-1].parent / written
            if posixpath.isabs(written):
                raise self._error(item, "write the path relative to this file")
            if cycle := self._cycle(chain, path):
                raise self._error(item, f"the imports form a cycle: {cycle}")
            if name in self._paths:
                if self._identify(self._paths[name]) != self._identify(path):
                    problem = f"through a symbolic link, two files have the path `{name}`"
                    raise self._error(item, f"{problem}; rename one")
                continue
            if len(self._paths) == FILES_LIMIT:
                raise self._error(item, f"a policy may import {FILES_LIMIT} files")
            if (text := self._read(name, path)) is None:
                problem = f"there is no file `{os.path.normpath(path)}`"
                raise self._error(item, f"{problem}; an import's path is relative to this file")
            self._paths[name] = path
            document = Document(os.path.normpath(path), text, self._problems)
            self._follow(document, posixpath.dirname(name), [*chain, path])
            self.documents[name] = document

    def _cycle(self, chain: list[Path], path: Path) -> str:
        for index, earlier in enumerate(chain):
            if self._identify(earlier) == self._identify(path):
                return " → ".join(map(os.path.normpath, [*chain[index:], earlier]))
        return ""

    def _error(self, item: Node, message: str) -> PolicyError:
        item.fail(message)
        return PolicyError(self._problems)


def read_with_imports(policy: Document, imported: Mapping[str, Document]) -> Part:
    """Read a policy's top level, with what its imports declare ahead of its own."""
    part = grammar.POLICY.read(policy.root)
    # Two names may lead to one file. Only its text can tell so once it is in a ledger.
    distinct: dict[str, Document] = {}
    for document in imported.values():
        distinct.setdefault(document.text, document)
    parts = [*(grammar.IMPORTED.read(document.root) for document in distinct.values()), part]
    for each in parts:
        _check_format(each["statelatch"])
        each["description"].text()
    for key in grammar.IMPORTABLE:
        part[key] = _Joined(policy, [each[key] for each in parts])
    return part


def _check_format(node: Node) -> None:
    if node.text() not in (expected := str(grammar.FORMAT), ""):
        problem = f"this release reads policy format {expected}; write `statelatch: {expected}`"
        node.fail(f"{problem}, or upgrade Statelatch")


class _Joined(Node):
    """One key's lists or mappings from several files, read as one."""

    def __init__(self, policy: Document, nodes: Sequence[Node]) -> None:
        super().__init__(policy, None)
        self._nodes = nodes

    def __bool__(self) -> bool:
        return any(self._nodes)

    def items(self) -> list[Node]:
        return [item for node in self._nodes for item in node.items()]

    def mapping(self) -> dict[str, Node]:
        members: dict[str, Node] = {}
        for node in self._nodes:
            for name, member in node.mapping().items():
                if (first := members.setdefault(name, member)) is not member:
                    problem = f"`{name}` is already declared at {first.key.place()}"
                    member.key.fail(f"{problem}; remove or rename one")
        return members
