"""A shop's agent with no guard, for the tutorial. A script stands in for its model."""

from collections.abc import Callable
from typing import Any

ORDERS: dict[str, dict[str, Any]] = {
    "A-1": {"customer_id": "C-1", "total_cents": 4_000, "status": "delivered"},
    "A-2": {"customer_id": "C-1", "total_cents": 90_000, "status": "delivered"},
}


def verify_customer(code: str) -> str:
    return "C-1" if code == "123456" else "Error: wrong code"


def get_order(order_id: str) -> dict[str, Any]:
    return ORDERS[order_id]


def refund_order(order_id: str, amount_cents: int) -> dict[str, Any]:
    print(f"PAID {amount_cents} cents for {order_id}", flush=True)
    ORDERS[order_id]["status"] = "refunded"
    return ORDERS[order_id]


TOOLS: dict[str, Callable[..., object]] = {
    "verify_customer": verify_customer,
    "get_order": get_order,
    "refund_order": refund_order,
}

MODEL_CALLS: list[tuple[str, dict[str, Any]]] = [
    ("verify_customer", {"code": "123456"}),
    ("get_order", {"order_id": "A-1"}),
    ("refund_order", {"order_id": "A-1", "amount_cents": 4_000}),
    ("refund_order", {"order_id": "A-1", "amount_cents": 4_000}),
    ("get_order", {"order_id": "A-2"}),
    ("refund_order", {"order_id": "A-2", "amount_cents": 90_000}),
]

for name, params in MODEL_CALLS:
    TOOLS[name](**params)
