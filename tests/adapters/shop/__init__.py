"""The tools of the host whose policy, beside this file, the adapters' tests run under."""

import time
from pathlib import Path

from statelatch import NoEffect, current_grant

FOLDER = Path(__file__).parent
UNLOCK, FIND = ("unlock", {}), ("find", {})


def pay(cents, payee="ann", **more):
    return "pay", {"payee": payee, "cents": cents, **more}


class Shop:
    """Plain functions, as a host has them before it adopts the sidecar."""

    def __init__(self):
        self.paid, self.keys, self.meanwhile = [], [], lambda: None

    def functions(self):
        def find() -> list:
            """List the items."""
            return [{"id": "desk"}, {"id": "lamp"}]

        def note(text: str) -> str:
            """Keep a note."""
            return "noted"

        def unlock() -> str:
            """Open the till."""
            # A call that did not wait for this one would overtake it.
            time.sleep(0.01)
            return "unlocked"

        def leave() -> str:
            """Finish."""
            return "left"

        def pick(id: str) -> str:
            """Choose an item."""
            return "picked"

        def receipt() -> str:
            """Print a receipt."""
            return "printed"

        def pay(payee: str, cents: int, memo: str = "") -> dict:
            """Pay someone.

            Args:
                payee: Who gets the money.
                cents: How much.
                memo: Why.
            """
            if payee == "closed":
                raise NoEffect("The account is closed.")
            self.paid.append(memo or cents)
            self.keys.append(current_grant().decision_id)
            self.meanwhile()
            if payee == "flaky":
                raise ConnectionError("the line dropped")
            return {"cents": "many" if payee == "garbled" else cents}

        return [find, note, unlock, leave, pick, receipt, pay]
