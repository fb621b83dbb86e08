"""The contract as other tools see it: grpcurl through reflection, and `buf breaking`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.languages.tools import blocks, require, shell
from tests.support import ROOT
from tests.support.policies import ORDERING


def test_grpcurl_lists_and_calls_the_services_with_no_proto_files(ordering_sidecar):
    require("grpcurl", "grep")
    examples = blocks("reference/api.md", "From a shell")
    assert examples
    for command, output in zip(examples[::2], examples[1::2], strict=True):
        script = command.replace("127.0.0.1:7433", ordering_sidecar.address)
        assert shell(script, cwd=ordering_sidecar.data.parent) == output


@pytest.mark.parametrize(
    ("new", "complaint"),
    [
        ("bool held = 15; bool added = 999;", None),
        ("bool held = 999;", 'field "15" with name "held"'),
        ("string held = 15;", "changed type"),
    ],
    ids=["a new field", "a new number", "a new type"],
)
def test_a_breaking_change_is_refused(new, complaint, tmp_path):
    require("make")
    shutil.copy(ROOT / "buf.yaml", tmp_path)
    file = shutil.copytree(ROOT / "proto", tmp_path / "proto") / "statelatch/v1/decision.proto"
    file.write_text(file.read_text().replace("bool held = 15;", new))
    assert new in file.read_text()
    tools = f"BIN={Path(sys.executable).parent}"
    command = ["make", "--file", ROOT / "Makefile", "--old-file=install", tools, "check-breaking"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert bool(done.returncode) == bool(complaint), done.stdout + done.stderr
    assert (complaint or "") in done.stdout


def test_a_policys_protos_compile_with_their_rules_outside_the_clone(tmp_path):
    shutil.copy(ORDERING.with_name("ordering.proto"), tmp_path)
    [command] = blocks("guides/languages.md", "Your own messages")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell(command, cwd=tmp_path, env={"CLONE": str(ROOT), "PATH": path})
    image = FileDescriptorSet.FromString((tmp_path / "policy.binpb").read_bytes())
    assert [file.name for file in image.file[-2:]] == [
        "buf/validate/validate.proto",
        "ordering.proto",
    ]
