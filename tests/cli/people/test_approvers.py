"""Two approvers and an edit, with nothing but the commands."""

import uuid

import pytest

from statelatch import Client
from tests.cli.running import told
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

YAML = """
entities: {cart: {type: t.Cart, writers: {limit: [host]}}}
initial: open
states: {open: {actions: [pay]}}
actions:
  pay:
    params: t.Pay
    guards:
      - {name: capped, require: params.cents <= 1000, message: That is over the cap.}
      - name: within_limit
        require: params.cents <= cart.limit
        else: review
        approvers: {group: finance, count: 2}
"""
PROTO = "message Cart { int64 limit = 1; } message Pay { int64 cents = 1; }"
PEOPLE = {"first": "finance", "second": "finance", "outsider": "legal"}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("approvers")
    roster = folder / "roster.yaml"
    roster.write_text(
        "".join(
            told("token", name, "reviewer", "--group", group, "--out", folder / f"{name}.token")
            for name, group in PEOPLE.items()
        )
    )
    with spawned(write_policy(folder, YAML, PROTO), folder / "d", "--roster", roster) as running:
        yield running


@pytest.fixture
def session(sidecar):
    with Client(sidecar.address) as client:
        yield client.open_session(uuid.uuid4().hex)


@pytest.fixture
def run(sidecar):
    """Runs a command with one person's token."""

    def run(name, *arguments, status=0):
        token = (sidecar.data.parent if name in PEOPLE else sidecar.data) / f"{name}.token"
        return told(*arguments, "--sidecar", sidecar.address, "--token-file", token, status=status)

    return run


def test_a_review_is_edited_approved_and_exported_as_a_scenario(session, run):
    asked = session.propose("pay", {"cents": 700}).decision_id
    for name in ("outsider", "admin"):
        refusal = run(name, "approve", asked, status=1)
        assert f"and not `{name}`" in refusal and "--token-file" in refusal
    assert "still needs a reviewer of the group `finance`." in run("first", "approve", asked)
    assert run("first", "approve", asked).startswith("You have already approved")
    assert "over the cap" in run(
        "second", "approve", asked, "--params", '{"cents": 7000}', status=1
    )
    assert "`--version 2`" in run("second", "approve", asked, "--params", '{"cents": 70}')
    listed = run("first", "reviews", "--session", session.session_id)
    assert all(part in listed for part in ('"cents": 70}', '"cents": 700}', "approved by second"))
    assert "now at version 2" in run("first", "approve", asked, status=1)
    assert "runs when the host claims it" in run("first", "approve", asked, "--version", "2")
    assert '"cents": 70}' in run("admin", "claim", asked)
    # The command runs what it prints, and fails if that does not pass.
    scenario = run("admin", "scenario", session.session_id)
    assert "reviewer_2" in scenario and "second" not in scenario


def test_an_approval_that_will_be_void_says_so(session, run):
    asked = session.propose("pay", {"cents": 700}).decision_id
    session.set_fields("cart", {"limit": 5})
    assert "`cart.limit` changed" in run("first", "reviews", "--session", session.session_id)
    run("first", "approve", asked)
    assert "As things stand, it will not run" in run("second", "approve", asked)


def test_an_editor_is_told_when_they_must_look_again(session, run):
    asked = session.propose("pay", {"cents": 700}).decision_id
    assert "approve again" not in run("first", "approve", asked, "--params", '{"cents": 0}')
    # The guard fails again, on a limit that the second version did not show.
    edit = ("--version", "2", "--params", '{"cents": 70}')
    assert "read it, and approve again" in run("second", "approve", asked, *edit)
    run("second", "approve", asked, "--version", "3")
    assert "runs when the host claims it" in run("first", "approve", asked, "--version", "3")
    run("admin", "claim", asked)
    assert "reviewer_2" in run("admin", "scenario", session.session_id)


def test_only_a_reviewer_has_groups(tmp_path):
    command = ("token", "host", "agent", "--group", "finance", "--out", tmp_path / "t")
    assert "needs the `reviewer` role" in told(*command, status=2)
