import functools
import tempfile
import textwrap
from pathlib import Path

from statelatch_sidecar.policy.loader import load_policy
from tests.support import ROOT

EXAMPLES = ROOT / "examples"
ORDERING = EXAMPLES / "ordering" / "policy.yaml"

PROTO_HEAD = 'syntax = "proto3";\npackage t;\nimport "buf/validate/validate.proto";\n'


def write_policy(folder, yaml, proto=""):
    """A policy file from a snippet. `statelatch`, `name` and `protos` are added at its end."""
    folder.mkdir(parents=True, exist_ok=True)
    text = textwrap.dedent(yaml).lstrip("\n") + "\nstatelatch: 1\nname: test\n"
    if proto:
        (folder / "t.proto").write_text(PROTO_HEAD + textwrap.dedent(proto), encoding="utf-8")
        text += "protos: [t.proto]\n"
    (folder / "policy.yaml").write_text(text, encoding="utf-8")
    return folder / "policy.yaml"


@functools.cache
def policy_from(yaml, proto="", **settings):
    with tempfile.TemporaryDirectory() as folder:
        return load_policy(write_policy(Path(folder), yaml, proto), settings)


@functools.cache
def example(name, **settings):
    return load_policy(EXAMPLES / name / "policy.yaml", settings)
