"""`decisions` and `search`, through a sidecar and on its folder."""

from tests.cli.ledgers import CODE
from tests.cli.running import json_lines, output, over_grpc, statelatch


def test_decisions_are_filtered_and_paged(ordering):
    filters = ("--action", "confirm_order", "--subject", "customer-7", "--since", "1h")
    first = output("decisions", *filters, "--limit", "1", *over_grpc(ordering))
    assert f"{ordering.ids['placed']}  customer-7  confirm_order  allow, then unknown" in first
    assert "There are 2 in all" in first
    second = output("decisions", *filters, *first.split()[-2:], "--data", ordering.data)
    [row] = second.splitlines()[1:]
    assert row.split()[1::2] == [ordering.ids["denied"], "confirm_order", "customer_confirmed"]

    [page] = json_lines("decisions", "--action", "-", "--json", *over_grpc(ordering))
    assert [row["record"]["decision_id"] for row in page["decisions"]] == [ordering.ids["prose"]]
    assert output("decisions", "--until", "1d", *over_grpc(ordering)) == "No decision matches.\n"
    wrong = statelatch("decisions", "--since", "yesterday")
    assert wrong.returncode == 2 and "or a duration as 24h" in wrong.stderr


def test_search_finds_an_order_number_and_ids_but_no_secret(ordering):
    rows = output("search", "a-1001", "--data", ordering.data).splitlines()[2:]
    expected = [ordering.ids[name] for name in ("placed", "denied", "drafted")]
    assert [row.split()[1] for row in rows] == expected
    assert rows[-1].endswith("purchase.order_id, result.order_id")
    found = output("search", "C", *over_grpc(ordering))
    assert "chat-3   customer-9" in found and "Subjects\ncustomer-7\ncustomer-9\n" in found
    secret = statelatch("search", CODE, *over_grpc(ordering))
    assert (secret.returncode, secret.stdout) == (1, "Nothing is found.\n")
