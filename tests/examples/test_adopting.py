"""The steps of docs/guides/adopting.md, with the page's own code."""

import re
import sys

import pytest

from statelatch import Client
from tests.cli.running import output
from tests.languages.tools import run
from tests.support import ROOT
from tests.support.sidecars import spawned

PAGE = (ROOT / "docs/guides/adopting.md").read_text(encoding="utf-8")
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
    assert ("once" in output("shadow", "--data", sidecar.data)) == bool(mode)


def test_only_a_small_positive_refund_is_allowed(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(BLOCKS["yaml"].replace("mode: shadow\n", ""))
    verdicts = {-500: "deny", 0: "deny", "500": "deny", None: "deny", 1: "allow", 10001: "review"}
    with spawned(policy, tmp_path / "data") as sidecar, Client(sidecar.address) as client:
        for amount, verdict in verdicts.items():
            session = client.open_session(f"refund-{amount}", subject=f"customer-{amount}")
            assert session.propose("refund", {"amount_cents": amount}).verdict == verdict, amount
