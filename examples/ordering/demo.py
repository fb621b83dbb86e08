"""A scripted agent buys two desks under policy.yaml, through a real sidecar: `make demo`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from stage import Screen, sidecar

from statelatch import Client, Grant

DESK = {"product_id": "100042", "name": "Oak desk", "price_cents": 45000}

# What the model asks for, mistakes included. The model cannot send an event; the host does.
SCRIPT: list[tuple[str, str, dict[str, Any]]] = [
    ("model", "create_order", {"product_id": "100042", "quantity": 2}),
    ("model", "verify_user", {"code": "314159"}),
    ("model", "create_order", {"product_id": "100042", "quantity": "two"}),
    ("model", "create_order", {"product_id": "100042", "quantity": 2}),
    ("model", "search_docs", {"query": "desk"}),
    ("model", "create_order", {"product_id": "100042", "quantity": 2}),
    ("model", "confirm_order", {"order_id": "A-1"}),
    ("host", "customer_confirmed", {}),
    ("model", "confirm_order", {"order_id": "A-1"}),
    ("model", "mark_done", {}),
]


def shop(grant: Grant) -> object:
    """The backend. It knows none of the policy's rules, and does whatever reaches it."""
    match grant.action, grant.params:
        case "verify_user", {"code": code}:
            return {"verified": code == "314159"}
        case "search_docs", _:
            return {"products": [DESK]}
        case "create_order", {"quantity": quantity}:
            return {"order_id": "A-1", "total_cents": quantity * DESK["price_cents"]}
        case _:
            return "ok"


def main() -> None:
    with (
        sidecar(Path(__file__).with_name("policy.yaml")) as (address, token),
        Screen(address, token) as screen,
        Client(address) as client,
    ):
        session = client.open_session("demo", subject="customer-1")
        for who, name, params in SCRIPT:
            if who == "model":
                # Propose, run the grant if there is one, and report: all that a host has to do.
                result = session.run(name, params, shop)
                screen.show_proposal(name, params, result)
            else:
                screen.show_event(session.send_event(name, params))
        screen.show_verification()


if __name__ == "__main__":
    # A reader such as `head` may leave early.
    with suppress(BrokenPipeError):
        main()
