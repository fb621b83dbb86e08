"""Reading a policy's files into text that can be versioned, stored and loaded again."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.policy.document import Document, Node
from statelatch_sidecar.policy.problems import PolicyError, Problem, suggest

_IMPORT = re.compile(r"""(?:^|;)\s*import\s+(?:public\s+|weak\s+)?["']([^"'\n]+)["']""", re.M)
_BUILT_IN = ("google/protobuf/", "buf/validate/")


class Sources(NamedTuple):
    """A policy's text, and its parsed YAML."""

    text: PolicyText
    document: Document
    # For messages, where each proto was found.
    paths: Mapping[str, str]


def read_sources(path: Path, settings: Mapping[str, str]) -> Sources:
    """Read the policy, the protos that it names, and the protos that those import."""
    document = Document(str(path), read_text(path))
    files = _proto_files(path.parent, document.root.mapping().get("protos"))
    protos = {name: read_text(file) for name, file in sorted(files.items())}
    paths = {name: os.path.normpath(file) for name, file in files.items()}
    return Sources(PolicyText(document.text, protos, dict(settings)), document, paths)


def version_of(text: PolicyText) -> str:
    """Return a policy's version: a digest of its files and its settings."""
    return hashlib.sha256(canonical([text.yaml, text.protos, text.settings])).hexdigest()[:24]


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


def _is_importable(name: str) -> bool:
    return not name.startswith(("/", *_BUILT_IN)) and ".." not in name.split("/")
