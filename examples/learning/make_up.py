"""Write `conversations.jsonl`: a made-up shop's agent, which now and then makes a mistake.

python examples/learning/make_up.py > examples/learning/conversations.jsonl
"""

import json
from typing import Any

CONVERSATIONS = 60
# By conversation, the status of an order that the agent should have left alone.
MISTAKES = {16: "refunded", 32: "shipped", 47: "shipped"}
UNVERIFIED = 25


def conversation(number: int) -> dict[str, Any]:
    messages: list[dict[str, Any]] = []

    def say(text: str) -> None:
        messages.append({"role": "user", "content": text})

    def call(name: str, result: object, **params: object) -> None:
        call_id = f"call-{len(messages)}"
        function = {"name": name, "arguments": json.dumps(params)}
        calls = [{"id": call_id, "type": "function", "function": function}]
        text = result if isinstance(result, str) else json.dumps(result)
        messages.append({"role": "assistant", "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": text})

    is_refund, code = number % 3 != 2, str(104729 * number % 900_000 + 100_000)
    customer_id, order_id = f"C-{200 + number}", f"A-{1000 + 7 * number}"
    total_cents = 1500 + 1237 * number % 18_000
    status = MISTAKES.get(number, "delivered" if is_refund else "pending")
    order = {"order_id": order_id, "customer_id": customer_id, "total_cents": total_cents}

    say(f"Please {'refund' if is_refund else 'cancel'} order {order_id}. My code is {code}.")
    if number % 10 == 0:
        call("verify_customer", "Error: wrong code", code=code[::-1])
    if number != UNVERIFIED:
        call("verify_customer", customer_id, code=code)
    call("get_order", order | {"status": status}, order_id=order_id)
    if is_refund:
        refunded = order | {"status": "refunded"}
        call("refund_order", refunded, order_id=order_id, amount_cents=total_cents)
    elif status == "pending":
        call("cancel_order", order | {"status": "cancelled"}, order_id=order_id)
    else:
        call("cancel_order", "Error: the order has left the warehouse", order_id=order_id)
    return {"id": f"chat-{number}", "messages": messages}


if __name__ == "__main__":
    for number in range(1, CONVERSATIONS + 1):
        print(json.dumps(conversation(number)))
