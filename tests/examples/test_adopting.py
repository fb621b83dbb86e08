"""The steps of docs/adopting.md, with the page's own code."""

import re
import sys

import pytest

from tests.languages.tools import run
from tests.support.policies import ROOT
from tests.support.sidecars import spawned, statelatch

PAGE = (ROOT / "docs" / "adopting.md").read_text(encoding="utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.mark.parametrize(("mode", "second"), [("mode: shadow\n", "allow"), ("", "deny")])
def test_one_action_is_shadowed_and_then_enforced(tmp_path, mode, second):
    policy = tmp_path / "policy.yaml"
    policy.write_text(BLOCKS["yaml"].replace("mode: shadow\n", mode))
    with spawned(policy, tmp_path / "data") as sidecar:
        said = run(
            sys.executable, "-c", BLOCKS["python"], env={"STATELATCH_SIDECAR": sidecar.address}
        )
    assert said.split() == ["allow", second]
    assert ("once" in statelatch("shadow", "--data", sidecar.data).stdout) == bool(mode)
