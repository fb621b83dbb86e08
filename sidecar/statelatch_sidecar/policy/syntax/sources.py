"""Reading a policy's files into text that can be versioned, stored and loaded again."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.policy.problems import PolicyError, Problem, suggest
from statelatch_sidecar.policy.syntax.document import Document, Node
from statelatch_sidecar.policy.syntax.imports import Imports

_IMPORT = re.compile(r"""(?:^|;)\s*import\s+(?:public\s+|weak\s+)?["']([^"'\n]+)["']""", re.M)
_BUILT_IN = ("google/protobuf/", "buf/validate/")


class Sources(NamedTuple):
    """A policy's text, and its parsed YAML."""

    text: PolicyText
    document: Document
    # By name, each after those that it imports.
    imported: Mapping[str, Document]
    # For messages, where each proto was found.
    paths: Mapping[str, str]
    # Every file that was read, the policy first.
    files: tuple[Path, ...]


def read_sources(
    path: Path, settings: Mapping[str, str], on_file: Callable[[Path], None] = lambda _: None
) -> Sources:
    """Read the policy, the YAML files and the protos that it names, and all that those import.

    `on_file` is told of each import and proto before it is read, even if it is missing or wrong.
    """
    files = [path]

    def read_import(_name: str, file: Path) -> str | None:
        on_file(file)
        files.append(file)
        return read_text(file) if _is_file(file) else None

    document = Document(str(path), read_text(path))
    imported = Imports(document, read_import, os.path.realpath).documents
    found = _proto_files(path.parent, document.root.mapping().get("protos"))
    for file in found.values():
        on_file(file)
    protos = {name: read_text(file) for name, file in sorted(found.items())}
    paths = {name: os.path.normpath(file) for name, file in found.items()}
    imports = {name: imported[name].text for name in sorted(imported)}
    pins = ""
    if (node := document.root.mapping().get("pins")) and node.text():
        pins = read_import("", path.parent / node.text()) or ""
    text = PolicyText(document.text, protos, dict(settings), imports, pins)
    return Sources(text, document, imported, paths, (*files, *map(Path, paths.values())))


def stored_sources(text: PolicyText) -> Sources:
    """Parse a ledger's copy of a policy. No file is opened."""
    # The ledger does not keep the name of the policy's own file, which no import may seem to have.
    file = "(policy)" if "policy.yaml" in text.imports else "policy.yaml"
    document = Document(file, text.yaml)
    imports = Imports(document, lambda name, _: text.imports.get(name), os.path.normpath)
    return Sources(text, document, imports.documents, {}, (Path(document.file),))


def version_of(text: PolicyText) -> str:
    """Return a policy's version: a digest of its files and its settings."""
    parts = [text.yaml, text.protos, text.settings, *([text.imports] if text.imports else [])]
    parts += [text.pins] if text.pins else []
    return hashlib.sha256(canonical(parts)).hexdigest()[:24]


def read_text(path: Path) -> str:
    """Read a UTF-8 file. A BOM and the kind of line end change neither meaning nor version."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = Problem(str(path), line, 1, "the file is not UTF-8; save it as UTF-8")
        raise PolicyError([problem]) from None


def _proto_files(folder: Path, listed: Node | None) -> dict[str, Path]:
    """Find the listed protos and their imports, by the names that protoc is to know them by."""
    named: list[Path] = []
    for item in listed.items() if listed else ():
        name = item.text()
        if _is_file(folder / name):
            named.append(folder / name)
        elif name:
            nearby = (file.name for file in folder.glob("*.proto"))
            item.fail(f"there is no file `{name}` beside the policy; {suggest(name, nearby)}")

    files: dict[str, Path] = {}
    unread = list(named)
    while unread:
        importer = unread.pop()
        for name in _IMPORT.findall(read_text(importer)):
            found = [base / name for base in (folder, importer.parent) if _is_file(base / name)]
            if found and name not in files and _is_importable(name):
                files[name] = found[0]
                unread.append(found[0])

    # A file that is both named and imported must be compiled once, under its import's name.
    imported = {file.resolve() for file in files.values()}
    for file in named:
        if file.resolve() not in imported:
            name = Path(os.path.relpath(file, folder)).as_posix()
            files[name.replace("../", "_/")] = file
    return files


def _is_file(path: Path) -> bool:
    """Like `Path.is_file`, which would raise at a name that is too long."""
    return os.path.isfile(path)  # noqa: PTH113


def is_inside_folder(name: str) -> bool:
    """Whether a file's name stays inside any folder that it is joined to, on any system."""
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts and "\0" not in name


def _is_importable(name: str) -> bool:
    return is_inside_folder(name) and not name.startswith(_BUILT_IN)
