"""The policy that the client's tests run under, and a tool that remembers its grants."""

from tests.support.policies import policy_from

YAML = """
entities:
  account: {type: t.Account}
initial: open
states:
  open: {actions: [pay, note]}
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
message Account { int64 paid_cents = 1; string note = 2; }
message Pay { string payee = 1; int64 cents = 2; }
message Receipt { int64 cents = 1; }
"""
RENT = {"payee": "landlord", "cents": 500}

_pay = policy_from(YAML, PROTO).actions["pay"]
Pay, Receipt = _pay.params.message_class, _pay.result.message_class


class Teller:
    """Pays what it is granted. `meanwhile` happens once the money has moved."""

    def __init__(self, meanwhile=lambda: None):
        self.grants, self.meanwhile = [], meanwhile

    def __call__(self, grant):
        self.grants.append(grant)
        self.meanwhile()
        return {"cents": grant.params["cents"]}


def raising(error):
    def tool(_grant):
        raise error

    return tool
