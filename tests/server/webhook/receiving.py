"""A webhook's receiver on loopback, and a policy that gives it something to hear."""

import base64

import standardwebhooks

from tests.runtime.backends.fakes import HttpFake
from tests.server.calls import event, opening, until

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()
PROTO = """
message Pay { string pin = 1 [debug_redact = true]; }
message Say { string text = 1; }
message Refund {
  int64 amount = 1;
  optional string note = 2;
  optional string pin = 3 [debug_redact = true];
}
"""
YAML = """
initial: open
states: {open: {actions: [pay, refund, ship]}}
limits: {review_timeout: 1h, scope: subject}
actions:
  pay:
    params: t.Pay
    guards:
      - {name: right_pin, require: "false", message: "{params.pin} is wrong.", alert: true}
  refund:
    params: t.Refund
    summary: "Refund {params.amount} on {params.pin}: {params.note}."
    guards:
      - name: small
        require: params.amount < 100
        message: "{params.amount} is a lot, with the PIN {params.pin}."
        else: review
        approvers: {group: finance, count: 2}
      - {name: agreed, require: "params.note != 'ask'", else: review, approvers: user}
  ship: {}
events:
  said:
    data: t.Say
    steps:
      - alert: "{data.text}"
  stopped:
    data: t.Say
    steps:
      - hold: "{data.text}"
"""


class Receiver(HttpFake):
    # The reply to any request that has `poison` in its body.
    poisoned, poison = None, b"poison"

    def receive(self, target, headers, body):
        reply = super().receive(target, headers, body)
        return self.poisoned if self.poisoned and self.poison in body else reply

    def parse(self, data):
        return data

    def bodies(self):
        """Each as the specification's own library reads it, once it has checked the signature."""
        verify = standardwebhooks.Webhook(SECRET).verify
        return [verify(call.body, call.headers) for call in self.calls]

    def alerts(self):
        return [body["data"] for body in self.bodies()]

    def types(self):
        return [body["type"].removeprefix("statelatch.") for body in self.bodies()]

    async def messages(self, count):
        await until(lambda: len(self.calls) >= count)
        return [alert["message"] for alert in self.alerts()]


async def say(sidecar, *texts):
    """Raise an alert with each text."""
    await sidecar.agent.OpenSession(opening())
    for text in texts:
        await sidecar.agent.SendEvent(event("said", {"text": text}))
