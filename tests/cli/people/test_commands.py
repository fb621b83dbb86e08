"""The commands with which a person answers reviews, releases holds and corrects entities."""

import json
import uuid

import pytest

from statelatch import Client
from statelatch_sidecar.cli.connection import Connection
from tests.cli.running import over_grpc, told
from tests.client.approvals import approve
from tests.client.backend import http_backend
from tests.support.policies import write_policy
from tests.support.sidecars import spawned

YAML = """
backends: {b: {address: $URL, circuit: {failures: 1}}}
entities:
  cart: {type: t.Cart, writers: {note: [host]}}
  customer: {type: t.Customer, shared_by: session.subject}
  wallet: {type: t.Wallet, shared_by: session.subject}
limits: {strikes: 1, agent: {trips: 1, window: 1h}}
display: {Pay.cents: {label: Amount, currency: EUR, decimals: 2}}
initial: open
exits: [closed]
states:
  open: {actions: [pay, send]}
  closed: {final: true}
actions:
  pay:
    params: t.Pay
    summary: Pay {params.cents}.
    result: t.Receipt
    let: {total: params.cents + 5}
    guards: [{name: within_limit, require: total <= customer.limit, else: review}]
    on_success: [{set: {cart.paid: result.cents}}]
  send:
    params: json
    backend: b
    call: POST /send
    guards: [{name: known, require: customer.limit > 0, else: review}]
"""
PROTO = """
message Cart { int64 paid = 1; string note = 2; }
message Customer {
  int64 limit = 1; string zip = 2; repeated string tags = 3; string pin = 4 [debug_redact = true];
  repeated Card cards = 5;
}
message Wallet { map<string, Card> cards = 1; Card main = 2; }
message Card { string holder = 1; string number = 2 [debug_redact = true]; }
message Pay { int64 cents = 1; string memo = 2; }
message Receipt { int64 cents = 1; }
"""
PAYMENT = {"cents": 700, "memo": "rent\u202e\x1b[2J"}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    policy = write_policy(tmp_path_factory.mktemp("people"), YAML, PROTO)
    with http_backend() as backend, spawned(policy, policy.parent / "d", env=backend.env) as served:
        yield served


@pytest.fixture
def cli(sidecar):
    def run(*arguments, status=0):
        return told(*arguments, *over_grpc(sidecar), status=status)

    yield run
    run("resume")


@pytest.fixture
def me():
    """A session's id, and its subject."""
    return uuid.uuid4().hex


@pytest.fixture
def session(sidecar, me):
    with Client(sidecar.address) as client:
        yield client.open_session(me, subject=me)


@pytest.fixture
def review(session):
    return session.propose("pay", PAYMENT).decision_id


@pytest.fixture
def unknown(cli, session, review, me):
    """The id of a hold on an unknown outcome."""
    cli("approve", review)
    cli("claim", review)
    session.report_unknown(review, "timed out")
    return cli("holds", "--session", me, "--json")["holds"][0]["hold"]["hold_id"]


def test_a_review_shows_all_that_an_approval_covers(cli, review, me):
    text = cli("reviews", "--session", me)
    for part in (
        review,
        '"cents": 700',
        "within_limit",
        "customer.limit = 0",
        "total = 705",
        " min",
    ):
        assert part in text
    assert "\x1b" not in text and "\u202e" not in text
    [listed] = cli("reviews", "--session", me, "--json")["reviews"]
    assert (listed["params"], listed["findings"][0]["effect"]) == (PAYMENT, "review")


def test_a_review_is_found_by_filters_and_shown_in_the_policys_words(cli, review, me):
    text = cli("reviews", "--subject", me, "--action", "pay", "--mine")
    assert "Pay €7.00." in text and "Amount: €7.00" in text and "1 review waiting" in text
    assert review not in cli("reviews", "--subject", me, "--action", "send")


def test_a_hold_is_found_by_filters_and_has_its_calls_summary(cli, unknown, me):
    assert "Pay €7.00." in cli("holds", "--subject", me, "--action", "pay")
    assert unknown not in cli("holds", "--subject", f"not-{me}")


def test_every_page_of_reviews_is_listed(cli, sidecar, me):
    with Client(sidecar.address) as client:
        sessions = [client.open_session(f"{me}-{n}", subject=me) for n in range(101)]
        ids = {session.propose("pay", PAYMENT).decision_id for session in sessions}
    assert ids <= {review["decision_id"] for review in cli("reviews", "--json")["reviews"]}


def test_an_approval_is_claimed_once(cli, review, me):
    assert "--wait" in cli("claim", review, status=1)
    cli("approve", review, "--comment", "Known customer")
    assert "admin" in cli("reject", review, status=1)
    assert cli("show", me, "--json")["open_decision_ids"] == [review]
    assert cli("claim", review, "--json")["decision"]["grant"]["params"] == PAYMENT
    assert cli("claim", review, "--json", status=1)["decision"]["grant"] is None
    assert cli("show", me, "--json")["open_decision_ids"] == [review]
    story = cli("show", review)
    for part in ("approved, by admin", "Known customer", "claim of pay", "grant is still open"):
        assert part in story


def test_claim_waits_for_the_answer(cli, sidecar, review, monkeypatch):
    call, waits_ms = Connection.call, []

    async def approve_before_the_second(connection, rpc, request):
        waits_ms.append(request.wait.ToMilliseconds())
        if len(waits_ms) == 2:
            approve(sidecar, review)
        return await call(connection, rpc, request)

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "call", approve_before_the_second)
        assert '"cents": 700' in cli("claim", review, "--wait", "60")
    # The first claim only finds out whether a sidecar is there.
    assert [wait_ms > 0 for wait_ms in waits_ms] == [False, True]


def test_a_correction_voids_the_approval_that_rested_on_it(cli, review, me):
    cli("approve", review)
    cli("set", "customer", "limit:=1", "--key", me, "--comment", "Raised")
    assert "customer.limit" in cli("claim", review, status=1)
    assert cli("show", me, "--json")["open_decision_ids"] == []


def test_a_withdrawn_review_cannot_be_approved(cli, review):
    assert cli("withdraw", review, "--json")["reason"] == "REVIEW_WITHDRAWN"
    cli("approve", review, status=1)


def test_a_rejection_can_pause_the_agent_until_a_person_resumes_it(cli, session, review, me):
    assert "held" in cli("reject", review, "--comment", "Too much")
    assert "paused" in cli("holds")
    assert cli("resume", "--comment", "Looked into it", "--json") == {"resumed": True}
    listed = cli("holds", "--session", me, "--json")
    assert not listed["agent_paused"]
    resumed = json.loads(cli("export", "--kind", "resume").splitlines()[-1])
    assert "Looked into it" in cli("show", resumed["decision_id"])
    cli("release", listed["holds"][0]["hold"]["hold_id"], "--to", "closed", "--comment", "Gave up")
    assert session.get().state == "closed"
    story = cli("show", me)
    assert all(part in story for part in ("Too much", "breaker, by admin", "Gave up"))


@pytest.mark.parametrize(
    ("flags", "paid"),
    [
        (["succeeded", '--result={"cents": 7}'], 7),
        (["succeeded", "--skip-steps"], 0),
        (["failed"], 0),
    ],
)
def test_a_release_says_how_an_unknown_outcome_ended(cli, unknown, me, flags, paid):
    assert "--outcome" in cli("holds", "--session", me)
    cli("release", unknown, status=2)
    assert cli("release", unknown, "--outcome", *flags, "--json")["hold"] is None
    assert cli("get", "cart", "--session", me, "--json")["value"]["paid"] == paid
    assert f"pay {flags[0]}, by admin" in cli("show", me)
    cli("release", unknown, "--outcome", *flags, status=1)


def test_claim_has_the_sidecar_run_a_bound_action(cli, session):
    for params, status, outcome in [({}, 0, "succeeded"), ({"status": 500}, 1, "unknown")]:
        review = session.execute("send", params).decision.decision_id
        cli("approve", review)
        assert "Execute" in cli("claim", review, status=2)
        assert outcome in cli("claim", review, "--execute", status=status)
    story = cli("show", review)
    assert "send started" in story and "circuit of b: open" in story


def test_set_never_guesses_a_type(cli, me):
    owner = ["--key", me, "--comment", "From the form"]
    cli("set", "customer", "zip=01234", f"limit:={2**62 + 1}", 'tags:=["a=b"]', "pin=null", *owner)
    expected = {"zip": "01234", "limit": 2**62 + 1, "tags": ["a=b"], "pin": "null", "cards": []}
    assert cli("get", "customer", "--key", me, "--reveal", "--json")["value"] == expected
    assert 'pin = "[redacted]"  (version 1)' in cli("get", "customer", "--key", me)
    assert ":=" in cli("set", "customer", "limit=5", *owner, status=2)
    assert "limit = 0  (version 2)" in cli("set", "customer", "limit:=null", *owner)


@pytest.mark.parametrize(
    ("write", "named"),
    [
        ("pin=", "`pin`"),
        ("cards:=[]", "`cards[0].number`"),
        ('cards:=[{"holder": "B"}]', "`cards[0].number`"),
        ('cards:=[{"holder": "B", "number": ""}]', "`cards[0].number`"),
        ('cards:=[{"holder": "B", "number": "[redacted]"}]', "`cards[0].number`"),
    ],
)
def test_set_clears_a_masked_value_only_for_null(cli, me, write, named):
    owner, stored = ["--key", me, "--comment", "c"], [{"holder": "A", "number": "4242"}]

    def secrets():
        value = cli("get", "customer", "--key", me, "--reveal", "--json")["value"]
        return value["pin"], value["cards"]

    cli("set", "customer", "pin=1234", f"cards:={json.dumps(stored)}", *owner)
    assert named in cli("set", "customer", write, *owner, status=2)
    assert secrets() == ("1234", stored)
    cli("set", "customer", "pin:=null", 'cards:=[{"holder": "B", "number": null}]', *owner)
    assert secrets() == ("", [{"holder": "B", "number": ""}])


def test_a_merge_is_refused_only_for_the_masked_values_that_it_replaces(cli, me):
    def merge(write, status=0):
        return cli("set", "wallet", write, "--merge", "--key", me, "--comment", "c", status=status)

    card = json.dumps({"holder": "A", "number": "4242"})
    for write in (f'cards:={{"a": {card}}}', f'cards:={{"b": {card}}}', f"main:={card}"):
        merge(write)
    assert "`cards.a.number`" in merge('cards:={"a": {"holder": "B"}}', status=2)
    assert "`main.number`" in merge('main:={"holder": "B"}', status=2)
    value = cli("get", "wallet", "--key", me, "--reveal", "--json")["value"]
    assert [c["number"] for c in (*value["cards"].values(), value["main"])] == ["4242"] * 3


def test_a_map_that_is_too_large_to_show_is_neither_called_empty_nor_wiped(cli, me):
    for key in range(6):
        write = f"cards:={json.dumps({key: {'holder': 'x' * 200_000, 'number': '4'}})}"
        cli("set", "wallet", write, "--merge", "--key", me, "--comment", "c")
    assert "wallet.cards is too large to show  (version 6)" in cli("get", "wallet", "--key", me)

    def write(value, *flags, status=2):
        return cli("set", "wallet", value, *flags, "--key", me, "--comment", "c", status=status)

    assert '`cards["0"].number`' in write('cards:={"0": {"holder": "B"}}', "--merge")
    assert "`set --merge`" in write('cards:={"0": {"holder": "B", "number": "1"}}')
    write('cards:={"0": {"holder": "B", "number": "1"}}', "--merge", status=0)


def test_claim_says_that_an_approved_review_waits_for_a_paused_agent(cli, sidecar, review, me):
    cli("approve", review)
    with Client(sidecar.address) as client:
        other = client.open_session(f"{me}-2", subject=f"not-{me}")
        cli("reject", other.propose("pay", PAYMENT).decision_id)
    assert "the agent is paused" in cli("claim", review, status=1)


def test_set_obeys_writers_and_versions(cli, session, me):
    host = ["--session", me, "--as-host"]
    cli("set", "cart", "note=one", *host)
    cli("set", "cart", "note=two", *host)
    assert "version 2" in cli("set", "cart", "note=x", "--if-version", "note=1", *host, status=1)
    cli("set", "cart", "note=three", "--if-version", "note=2", *host)
    assert "host" in cli("set", "cart", "note=x", "--session", me, "--comment", "Mine", status=1)
    assert "write to cart, by the host" in cli("show", me)


def test_a_write_outside_any_session_is_traced_to_its_person(cli, session, me):
    cli("set", "customer", "limit:=9", "--key", me, "--comment", "Paid up")
    assert all(part in cli("blame", me) for part in ("admin", "outside any session", "Paid up"))
    [field] = cli("blame", me, "customer.limit", "--json")["fields"]
    story = cli("show", field["written_by"]["decision_id"])
    assert all(part in story for part in (f"shared by {me}", "Paid up", "0 → 9"))


def test_blame_tells_an_unknown_name_from_an_unwritten_one(cli, session, me):
    cli("blame", me, "cart.note")
    assert "`nope`" in cli("blame", me, "nope", status=2)
    assert "`note`" in cli("blame", me, "cart.notes", status=2)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("approve nothing", "nothing"),
        ("release nothing", "nothing"),
        ("claim nothing --wait nan", "seconds"),
        ("get cart --key k", "not shared"),
        ("get cart --session nobody", "nobody"),
        ("set customer zip=1 --key k", "--comment"),
        ("set customer zip=1 --key k --as-host", "--session"),
        ("set customer zip --key k --comment c", "FIELD=TEXT"),
        ("set customer zip:=abc --key k --comment c", "not JSON"),
        ("set customer zip=1 zip=2 --key k --comment c", "key"),
        ("set customer nope=1 --key k --comment c", "nope"),
        ("set customer zip=1 --key k --comment c --if-version limit=0", "limit"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(cli, command, named):
    assert named in cli(*command.split(), status=2).splitlines()[-1]


def test_get_marks_a_field_as_unknown_until_it_is_written_again(cli, session, review, me):
    cli("approve", review)
    cli("claim", review)
    session.report(review, '{"error": "upstream timeout"}')
    assert "cart.paid = 0  (version 0; unknown" in cli("get", "cart", "--session", me)
    assert cli("get", "cart", "--session", me, "--json")["unknown_fields"] == ["paid"]
    assert "cart.paid is unknown" in cli("show", me)
    cli("set", "cart", "paid:=700", "--session", me, "--comment", "The bank confirms it.")
    assert "unknown" not in cli("get", "cart", "--session", me)
