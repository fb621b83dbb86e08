"""The policy that the client's tests run under, and a tool that remembers its grants."""

from tests.support.policies import policy_from

YAML = """
entities:
  account: {type: t.Account, writers: {nickname: [host], branch: [host]}}
initial: open
states:
  open: {actions: [pay, note, card]}
actions:
  pay:
    params: t.Pay
    result: t.Receipt
    guards:
      - {name: known_payee, require: "params.payee != 'nobody'", message: Nobody is no payee.}
      - {name: safe, require: "proposal.risk.all(k, proposal.risk[k] < 0.5)", else: review}
      - {name: sure, require: "!has(proposal.confidence) || proposal.confidence > 0.5"}
    on_success:
      - set: {account.paid_cents: account.paid_cents + result.cents}
  card: {lookup: true, result: t.Card}
  note:
    params: json
    on_success:
      - set: {account.note: result}
events:
  deposit:
    data: t.Receipt
    steps:
      - set: {account.paid_cents: account.paid_cents - data.cents}
  user_message:
    steps:
      - set: {account.note: data.text}
"""
PROTO = """
message Account { int64 paid_cents = 1; string note = 2; string nickname = 3; int64 branch = 4; }
message Pay { string payee = 1; int64 cents = 2; }
message Card { string brand = 1; string number = 2 [debug_redact = true]; }
message Receipt { int64 cents = 1; }
"""
RENT = {"payee": "landlord", "cents": 500}
RISKY = {"risk": {"fraud": 0.9}}

_actions = policy_from(YAML, PROTO).actions
Pay, Receipt = _actions["pay"].params.message_class, _actions["pay"].result.message_class
Card = _actions["card"].result.message_class


class Teller:
    """Pays what it is granted. `meanwhile` happens once the money has moved."""

    def __init__(self, meanwhile=lambda: None):
        self.grants, self.meanwhile = [], meanwhile

    def __call__(self, grant):
        self.grants.append(grant)
        self.meanwhile()
        return {"cents": grant.params["cents"]}


def set_timeout(client, seconds):
    """So that only a call that must run out has a short timeout, which a slow machine can pass."""
    client._transport._timeout_s = seconds


def raising(error):
    def tool(_grant):
        raise error

    return tool
