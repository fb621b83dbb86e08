"""The simulation's policy again, in plain Python. Cells are keyed by field and map key."""

import json
from typing import NamedTuple

GRANT_US, REVIEW_US = 1_000_000, 2_000_000
ACTIONS = {"out": ("list_payees", "sign_in"), "inside": ("list_payees", "pay", "leave"), "left": ()}
LOOKUP = "list_payees"
SPENT, ALLOWANCE, PAID = ("spent", None), ("allowance", None), ("paid", None)


class Judgement(NamedTuple):
    verdict: str
    # What a grant reserves.
    total: int = 0
    # By guard that asks for a review, the values that it read.
    doubts: dict = {}


def params_of(params_json):
    return {name: value for name, value in json.loads(params_json).items() if value is not None}


def judge(settings, session, wallet, command):
    action, params = command["action"], params_of(command["params_json"])
    busy = action != LOOKUP and any(other.action != LOOKUP for other in session.waiting.values())
    if session.holds or session.closed or busy or action not in ACTIONS[session.state]:
        return Judgement("deny")
    if action != "pay":
        return Judgement("allow")
    cap = session.cells.get(("caps", params["payee"]))
    if not isinstance(params["cents"], int) or cap is None:
        return Judgement("deny")
    total, allowance = params["cents"] + int(settings["fee_cents"]), wallet.get(ALLOWANCE, 0)
    # `divisible` only warns, but with no parts it errors, and that denies.
    if wallet.get(SPENT, 0) + total > int(settings["credit_cents"]) or params["parts"] == 0:
        return Judgement("deny")
    doubts = {}
    if total > cap + allowance:
        doubts["cap"] = {"visit.caps": cap, "wallet.allowance": allowance}
    if command["confidence"] < 0.6:
        doubts["sure"] = {"proposal.confidence": command["confidence"]}
    if params["parts"] == 3:
        doubts["agreed"] = {}
    return Judgement("review" if doubts else "allow", total, doubts)


def succeed(session, action, total, result_text):
    if action == LOOKUP:
        session.cells.update({("caps", p["id"]): p["cap"] for p in json.loads(result_text)})
    elif action == "pay":
        add(session.cells, PAID, total)
    elif action == "leave":
        session.state = "left"
    elif json.loads(result_text)["verified"]:
        session.state = "inside"


def add(cells, cell, amount):
    put(cells, cell, cells.get(cell, 0) + amount)


def put(cells, cell, value):
    """A field at its zero has no cell."""
    cells[cell] = value
    if not value:
        del cells[cell]
