"""The design's promises, by their numbers."""

FAIL_CLOSED, DURABLE, AS_CHECKED, FOLLOWS_OUTCOMES, ONE_GRANT = 1, 2, 3, 4, 5
AS_SEEN, IN_LEDGER, DETERMINISTIC, NO_GAPS = 6, 7, 8, 9

NAMES = {
    FAIL_CLOSED: "Fail closed",
    DURABLE: "Durable before answered",
    AS_CHECKED: "What was checked is what runs",
    FOLLOWS_OUTCOMES: "State follows outcomes",
    ONE_GRANT: "One grant for one request",
    AS_SEEN: "An approval covers what the person saw",
    IN_LEDGER: "Every change is in the ledger",
    DETERMINISTIC: "Deterministic",
    NO_GAPS: "The audit stream has no gaps",
}


class Breach(Exception):
    def __init__(self, promise, what):
        super().__init__(f"promise {promise} ({NAMES[promise]}): {what}")
        self.promise = promise


def require(condition, promise, otherwise):
    if not condition:
        raise Breach(promise, otherwise)
