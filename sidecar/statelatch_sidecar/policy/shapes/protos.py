"""Compiling a policy's own .proto files."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, duration_pb2, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor import Descriptor, ServiceDescriptor
from google.protobuf.descriptor_pool import DescriptorPool

# The wheel ships no validate.proto, only this descriptor of it.
from protovalidate._gen.buf.validate import validate_pb

from statelatch_sidecar.policy.problems import Problem
from statelatch_sidecar.policy.proto import context_pb2
from statelatch_sidecar.policy.syntax.sources import is_inside_folder

_PROTOC_ERROR = re.compile(r"^(.+?):(\d+):(\d+): (?!warning)(.*)$", re.M)
_MESSAGE, _NESTED, _FIELD = 4, 3, 2  # Field numbers in a descriptor's source paths.


class Protos:
    """The messages that a policy can name. When they do not compile, `problems` says why."""

    def __init__(self, texts: Mapping[str, str], paths: Mapping[str, str]) -> None:
        self.pool = DescriptorPool()
        self.messages: dict[str, Descriptor] = {}
        self.services: dict[str, ServiceDescriptor] = {}
        self._places: dict[str, tuple[str, int, int]] = {}
        self._comments: dict[str, str] = {}

        compiled, errors = _protoc(tuple(texts.items())) if texts else (b"", "")
        self.problems = [
            Problem(paths.get(name, name), int(line), int(column), message)
            for name, line, column, message in _PROTOC_ERROR.findall(errors)
        ]
        if errors and not self.problems:
            name = next(iter(texts))
            self.problems.append(Problem(paths.get(name, name), 1, 1, errors.strip()))

        files = {file.name: file for file in _built_in_files()}
        for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
            files.setdefault(file.name, file)
        for file in files.values():
            self.pool.Add(file)
        for name in texts if compiled else ():
            self._index(files[name], paths.get(name, name))

    def problem(self, full_name: str, message: str) -> Problem:
        """Return a problem at the declaration of a message or a field."""
        return Problem(*self._places.get(full_name, (full_name, 1, 1)), message)

    def comment(self, full_name: str) -> str:
        """Return the comment on a message or a field, on one line."""
        return self._comments.get(full_name, "")

    def _index(self, file: descriptor_pb2.FileDescriptorProto, path: str) -> None:
        if file.syntax != "proto3":
            self.problems.append(Problem(path, 1, 1, 'begin the file with `syntax = "proto3";`'))
        locations = {tuple(location.path): location for location in file.source_code_info.location}
        prefix = f"{file.package}." if file.package else ""
        for service in file.service:
            self.services[prefix + service.name] = self.pool.FindServiceByName(
                prefix + service.name
            )
        for name, source_path, is_message in _declarations(prefix, (_MESSAGE,), file.message_type):
            if location := locations.get(source_path):
                self._places[name] = (path, location.span[0] + 1, location.span[1] + 1)
                comment = location.leading_comments or location.trailing_comments
                self._comments[name] = " ".join(comment.split())
                if is_message:
                    self.messages[name] = self.pool.FindMessageTypeByName(name)


def _declarations(
    prefix: str, path: tuple[int, ...], messages: Any
) -> Iterator[tuple[str, tuple[int, ...], bool]]:
    """Yield each message and field: its full name, its source path, and whether it is a message."""
    for index, message in enumerate(messages):
        name = prefix + message.name
        yield name, (*path, index), True
        for number, field in enumerate(message.field):
            yield f"{name}.{field.name}", (*path, index, _FIELD, number), False
        yield from _declarations(f"{name}.", (*path, index, _NESTED), message.nested_type)


def _built_in_files() -> Iterator[descriptor_pb2.FileDescriptorProto]:
    for module in (duration_pb2, timestamp_pb2, wrappers_pb2, context_pb2):
        yield descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)


@lru_cache(maxsize=16)
def _protoc(texts: tuple[tuple[str, str], ...]) -> tuple[bytes, str]:
    """Compile files, and return their descriptor set and protoc's errors.

    protoc prints its errors itself, so it runs in its own process.
    """
    # The names may come from a ledger that someone else wrote.
    if not all(is_inside_folder(name) for name, _ in texts):
        return b"", "a proto's name must be a relative path without `..`"
    rules = validate_pb.desc()
    known = descriptor_pb2.FileDescriptorSet()
    for file in (*rules.dependencies, rules):
        known.file.add().ParseFromString(file.proto.to_binary())
    with tempfile.TemporaryDirectory(prefix="statelatch-") as temporary:
        folder = Path(temporary)
        (folder / "known.pb").write_bytes(known.SerializeToString())
        for name, text in texts:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "-ocompiled.pb"]
        command += ["--descriptor_set_in=known.pb", "--include_imports", "--include_source_info"]
        command += [f"./{name}" for name, _ in texts]
        run = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
        if run.returncode:
            return b"", run.stderr or f"protoc ended with status {run.returncode}"
        return (folder / "compiled.pb").read_bytes(), ""
