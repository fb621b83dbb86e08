"""`show`, `diff`, `blame` and `export`, beside a running sidecar."""

import hashlib
import json

import pytest

from tests.cli.ledgers import CODE, DESK, PHONE, Host
from tests.cli.running import json_lines, output, over_grpc, statelatch


@pytest.fixture(scope="module")
def ids(ordering):
    return ordering.ids


@pytest.fixture(scope="module")
def read(ordering):
    return lambda *arguments: json_lines(*arguments, *over_grpc(ordering))


@pytest.fixture(scope="module")
def records(read):
    return read("export")


@pytest.fixture(scope="module")
def record_of(records, ids):
    return lambda name: next(r for r in records if r["decision_id"] == ids[name])


def test_an_exports_chain_can_be_checked_from_the_file_alone(records, read):
    previous = "0" * 64
    for sequence, record in enumerate(records, 1):
        header = json.loads(record["header"])
        assert header["sequence"] == record["sequence"] == sequence
        assert header["previous_hash"] == record["previous_hash"] == previous
        previous = hashlib.sha256(record["header"].encode()).hexdigest()
        assert record["hash"] == previous
    assert read("verify", "--json")[0]["heads"][0]["hash"] == previous


def test_with_no_flags_the_default_folder_gives_what_the_sidecar_gives(ordering, records):
    lines = output("export", cwd=ordering.data.parent).splitlines()
    assert list(map(json.loads, lines)) == records


def test_filters_combine(read, ids):
    refused = read("export", "--verdict", "deny", "--verdict", "review", "--session", "chat-2")
    assert [record["decision_id"] for record in refused] == [ids["review"]]
    shared = read("export", "--session", "chat-1", "--shared", "--field", "customer")
    assert [record["session_id"] for record in shared] == ["chat-1", "chat-2"]
    held = read("export", "--decision", ids["placed"], "--kind", "hold")
    assert [record["kind"] for record in held] == ["hold"]


@pytest.mark.parametrize("command", ["export", "show chat-2", "diff chat-1", "blame chat-1"])
def test_secrets_are_masked_until_revealed(ordering, command):
    arguments = [*command.split(), *over_grpc(ordering)]
    masked = output(*arguments)
    assert PHONE not in masked and f'"{CODE}"' not in masked
    assert PHONE in output(*arguments, "--reveal")


def test_show_agrees_with_the_live_session(ordering, read):
    [shown], live = read("show", "chat-1", "--json"), Host(ordering, "chat-1").session()
    assert (shown["state"], shown["fingerprint"]) == (live.state, live.fingerprint)
    assert [hold["hold_id"] for hold in shown["holds"]] == [live.hold.hold_id]
    assert shown["open_decision_ids"] == []
    assert shown["entities"].keys() == live.entities.keys()
    for name, entity in live.entities.items():
        written = {field: value for field, value in json.loads(entity.value_json).items() if value}
        assert shown["entities"][name]["value"] == written


@pytest.mark.parametrize("by", ["sequence", "time"])
def test_show_goes_back_to_a_record_or_a_time(read, record_of, by):
    granted = record_of("drafted")
    [shown] = read("show", "chat-1", "--at", granted[by], "--json")
    assert (shown["state"], shown["holds"]) == ("user_verified", [])
    assert shown["fingerprint"] == granted["fingerprint_after"]
    assert shown["open_decision_ids"] == [granted["decision_id"]]
    assert list(shown["entities"]["purchase"]["value"]) == ["products_seen"]


def test_a_decision_shows_what_it_read_then_and_what_followed(read, ids, record_of):
    [shown] = read("show", ids["placed"], "--json")
    [confirmed] = shown["reads"]["purchase.customer_confirmed"]
    assert confirmed["value"] is True
    assert confirmed["written_by"]["decision_id"] == ids["confirmed"]
    assert shown["reads"]["customer.credit_used_cents"] == [], "its own reservation came after"
    assert shown["earlier"][0]["kind"] == "session_opened"
    assert shown["earlier"][-1] == record_of("confirmed")
    assert [record["kind"] for record in shown["followed"]] == ["outcome", "hold"]


def test_a_decision_reads_as_text(ordering, ids, record_of):
    text = output("show", ids["review"], *over_grpc(ordering))
    policy = record_of("review")["policy_version"]
    for part in (policy, '"quantity": 20', "within_order_limit", DESK["name"], "verify_user"):
        assert part in text


def test_diff_narrows_an_entry_to_the_member_that_differs(ordering, read):
    first, second = read("export", "--session", "chat-1", "--field", "purchase.products_seen")
    span = ("diff", "chat-1", "--from", first["time"], "--to", second["sequence"])
    [difference] = read(*span, "--json")[0]["differences"]
    path = 'purchase.products_seen["100200"].price_cents'
    assert difference["members"] == [{"path": path, "old": 42000, "new": 39900}]
    text = output(*span, *over_grpc(ordering))
    assert path in text and DESK["name"] not in text


def test_blame_takes_each_path_that_it_prints(read):
    fields = read("blame", "chat-1", "purchase", "--json")[0]["fields"]
    assert any("[" in each["path"] for each in fields)
    for each in fields:
        assert read("blame", "chat-1", each["path"], "--json")[0]["fields"] == [each]


def test_blame_names_another_sessions_write_to_a_shared_entity(read, ids):
    credit, phone = read("blame", "chat-2", "customer", "--json")[0]["fields"]
    assert (credit["value"], credit["cause"]) == (79800, "confirm_order.reserve")
    expected = {"session_id": "chat-1", "decision_id": ids["placed"], "source": "model"}
    assert expected.items() <= credit["written_by"].items()
    assert phone["written_by"]["action"] == "phone_verified"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("show nobody", "nobody"),
        ("blame nobody", "nobody"),
        ("show chat-2 --at 1", "not open"),
        ("show chat-1 --at 9999", "9999"),
        ("diff chat-1 --from 9 --to 3", "after"),
        ("diff chat-1 --from 2024-05-15T15:00:00", "offset"),
        ("decisions --since 0001-01-01T00:00:00+05:00", "offset"),
        ("scorecard --day 0001-01-01", "YYYY-MM-DD"),
        ("scenario caf\udce9", "UTF-8"),
        ("export --shared", "--session"),
        ("export --session=", "empty"),
        ("watch --cursor nonsense", "cursor"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(ordering, command, named):
    done = statelatch(*command.split(), *over_grpc(ordering))
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr.splitlines()[-1]
