"""`show DECISION`: late in a long session, and for a call that was changed."""

import pytest

from tests.cli.ledgers import Host
from tests.cli.running import json_lines, output, over_grpc
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

POLICY = """
    entities:
      shop: {type: t.Shop}
    initial: open
    states:
      open: {actions: [find, ship]}
    actions:
      find:
        params: t.Order
        on_success:
          - set:
              shop.found[params.id]: "true"
              shop.log: shop.log + params.id + " was found in the warehouse. "
      ship:
        params: t.Order
        unknown_fields: drop
        guards:
          - {name: found, require: params.id in shop.found && shop.log != "", message: Find it.}
"""
PROTO = """
    message Shop { map<string, bool> found = 1; string log = 2; }
    message Order { string id = 1; }
"""


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    with spawned(write_policy(folder, POLICY, PROTO), folder / "data") as running:
        yield running


@pytest.fixture(scope="module")
def shipped_after(sidecar):
    """By the number of orders found so far, a decision to ship the first of them."""
    host, decisions = Host(sidecar, "long"), {}
    for number in range(1, 201):
        host.run("find", {"id": f"A-{number:03}"})
        if number in (50, 200):
            decisions[number] = host.run("ship", {"id": "A-001"})
    return decisions


def test_the_text_does_not_grow_with_the_session(sidecar, shipped_after):
    early, late = (output("show", shipped_after[n], *over_grpc(sidecar)) for n in (50, 200))
    assert len(late.splitlines()) == len(early.splitlines())
    assert len(late) < 1.02 * len(early)
    assert "383 records before these" in late and "and 180 more keys of shop.found" in late


def test_a_map_keeps_the_entry_that_the_call_names_and_the_newest(sidecar, shipped_after):
    [shown] = json_lines("show", shipped_after[200], "--json", *over_grpc(sidecar))
    newest = [f"A-{number}" for number in range(182, 201)]
    assert [cell["key"] for cell in shown["reads"]["shop.found"]] == ["A-001", *newest]
    assert shown["reads_omitted"] == {"shop.found": 180}
    number = shown["record"]["number"]
    assert [record["number"] for record in shown["earlier"]] == list(range(number - 20, number))
    assert shown["earlier_omitted"] == 383


def test_all_leaves_nothing_out(sidecar, shipped_after):
    command = ("show", shipped_after[200], "--all", *over_grpc(sidecar))
    [shown] = json_lines(*command, "--json")
    assert (len(shown["earlier"]), len(shown["reads"]["shop.found"])) == (403, 200)
    assert (shown["earlier_omitted"], shown["reads_omitted"]) == (0, {})
    [log] = shown["reads"]["shop.log"]
    assert log["value"] in output(*command)


def test_a_field_that_was_removed_from_a_call_is_named(sidecar):
    host = Host(sidecar, "changed")
    host.run("find", {"id": "A-1"})
    shipped = host.run("ship", {"id": "A-1", "express": True})
    assert "removed     express\n" in output("show", shipped, *over_grpc(sidecar))
    assert "removed from the call: express\n" in output("show", "changed", *over_grpc(sidecar))
