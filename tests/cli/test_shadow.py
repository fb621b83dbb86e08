import pytest

from tests.cli.ledgers import Host
from tests.cli.running import json_lines, output, over_grpc
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

POLICY = """
initial: open
states: {open: {actions: [pay]}}
actions:
  pay:
    params: t.Pay
    guards:
      - {name: positive, require: params.cents > 0}
      - {name: large, require: params.cents < 100, else: review, mode: shadow}
      - {name: huge, require: params.cents < 1000, mode: shadow}
"""


@pytest.fixture(scope="module")
def shadowed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shadow")
    policy = write_policy(folder, POLICY, "message Pay { int64 cents = 1; }")
    with spawned(policy, folder / "data") as sidecar:
        first, second = Host(sidecar, "a"), Host(sidecar, "b")
        first.run("pay", {"cents": 500})
        huge = first.run("pay", {"cents": 5000})
        second.run("pay", {"cents": 5})
        second.propose("pay", {"cents": -1})
        yield sidecar, huge


def test_only_what_shadow_mode_let_through_is_counted(shadowed):
    sidecar, huge = shadowed
    [summary] = json_lines("shadow", "--json", *over_grpc(sidecar))
    counts = {"calls": 4, "would_deny": 1, "would_review": 1, "sessions_affected": 1}
    assert counts.items() <= summary.items()
    assert counts.items() <= summary["actions"]["pay"].items()
    rules = {name: (r["would_deny"], r["would_review"]) for name, r in summary["rules"].items()}
    assert rules == {"large": (0, 2), "huge": (1, 0)}
    assert summary["rules"]["huge"]["example"] == huge


def test_the_table_gives_an_example_of_each_rule(shadowed):
    sidecar, huge = shadowed
    rows = [line.split() for line in output("shadow", "--data", sidecar.data).splitlines()]
    assert ["huge", "1", "0", "1", huge] in rows


def test_since_leaves_out_earlier_calls(shadowed):
    sidecar, huge = shadowed
    record, *_ = json_lines("export", "--data", sidecar.data, "--decision", huge)
    [summary] = json_lines("shadow", "--data", sidecar.data, "--json", "--since", record["time"])
    assert (summary["calls"], summary["would_deny"], summary["would_review"]) == (3, 1, 0)
