"""A real sidecar and a real console, each a process, with a token for each role."""

import contextlib
import itertools
import re
import ssl
import subprocess
import time
from dataclasses import dataclass
from html import unescape
from pathlib import Path

import httpx2

from statelatch import Client
from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.server.access.roster import digest
from tests.support.policies import write_policy
from tests.support.ports import kept_port
from tests.support.sidecars import STATELATCH, Served, spawned

POLICY = """
    entities:
      account:
        type: t.Account
        shared_by: session.subject
        writers: {tier: []}
      case: {type: t.Case}
    initial: helping
    states:
      helping: {actions: [refund, change_address, note, finish]}
      done: {final: true}
      dropped: {final: true}
    exits: [dropped]
    limits: {strikes: 2, agent: {trips: 1000, window: 1h}}
    constants: {limit_cents: 5000}
    actions:
      refund:
        description: Pay money back.
        params: t.Refund
        result: t.Paid
        guards:
          - name: small_refund
            require: case.refunded_cents + params.cents <= limit_cents
            else: review
            message: "{params.cents} cents is over the limit."
          - {name: positive, require: params.cents > 0, message: A refund must be positive.}
        on_success:
          - set: {case.refunded_cents: result.cents}
      change_address:
        params: t.Address
        on_success:
          - set: {account.address: params.address, account.pin: params.pin}
      note:
        params: t.Note
        unknown_fields: drop
        on_success:
          - set: {"case.notes[params.name]": params.text}
          - {when: params.name == 'alert', alert: "{params.text}"}
      finish:
        on_success: [{goto: done}]
"""
PROTO = """
    message Account { string address = 1; string pin = 2 MASK; string tier = 3; Card card = 4; }
    message Card { string holder = 1; string number = 2 MASK; }
    message Case { int64 refunded_cents = 1; map<string, string> notes = 2; }
    message Refund { int64 cents = 1; optional string why = 2; optional string pin = 3 MASK; }
    message Paid { int64 cents = 1; }
    message Address { string address = 1; optional string pin = 2 MASK; }
    message Note { string name = 1; string text = 2; }
"""
# A token is its name.
STAFF = {
    "desk-1": "reviewer",
    "desk-2": "reviewer",
    "finance-1": "reviewer",
    "finance-2": "reviewer",
    "audit": "auditor",
    "lead": "reviewer, auditor, admin",
    "keys": "admin",
    "bot": "agent",
}
# Trusts nobody. httpx2 would load every root certificate again for each person.
_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_numbers = itertools.count(1)


@dataclass
class Office:
    folder: Path
    sidecar: Served
    client: Client
    url: str
    printed: str

    def session(self, subject="", name=""):
        number = next(_numbers)
        return self.client.open_session(name or f"s{number}", subject=subject or f"user-{number}")

    def records(self, **wanted):
        request = ListRecordsRequest(filter=RecordFilter(**wanted), page_size=1000)
        return self.sidecar.audit.ListRecords(request, metadata=self.sidecar.admin).records

    def staff(self, **changes):
        """Give some names other roles, or none, and wait until the sidecar has seen it."""
        seen = self.sidecar.log.read_text().count("roster.yaml again")
        write_roster(self.folder, STAFF | changes)
        while self.sidecar.log.read_text().count("roster.yaml again") == seen:
            time.sleep(0.02)

    def person(self, token=None):
        return Person(self.url, token)


class Person:
    """A browser with no script."""

    def __init__(self, url, token=None, verify=_TRUST):
        self.http = httpx2.Client(
            base_url=url, headers={"origin": url}, trust_env=False, verify=verify
        )
        if token:
            assert self.http.post("/sign-in", data={"token": token}).status_code == 303

    def get(self, path, **query):
        return self.http.get(path, params=query or None, follow_redirects=True)

    def read(self, path, **query):
        response = self.get(path, **query)
        assert response.status_code == 200, response.text
        return words(response)

    def send(self, path, **members):
        """As a form of this sign-in would."""
        own = {"form_key": self.form_key(), "request_id": f"r{next(_numbers)}"}
        return self.http.post(path, data=own | members, follow_redirects=True)

    def form_key(self):
        return re.search('name="form_key" value="(.*?)"', self.get("/nowhere").text)[1]


def words(response):
    """The text of a page, in one line."""
    inline = re.sub(r"</?(span|code|bdi|a)\b[^>]*>", "", response.text)
    return " ".join(unescape(re.sub("<[^>]*>", " ", inline)).split())


def link_named(response, text):
    found = re.search(f'href="([^"]*)">[← ]*{text}', response.text)
    return found and unescape(found[1])


def ask(session, cents=9000, **params):
    decision = session.propose("refund", {"cents": cents, **params})
    assert decision.verdict == "review"
    return decision.decision_id


def trip(session):
    """Gives the id of the breaker's hold."""
    for _ in range(2):
        session.propose("refund", {"cents": -1})
    return session.get().hold.hold_id


def lose(session):
    """Gives the id of the hold for an unknown outcome."""
    decision = session.propose("refund", {"cents": 100})
    return session.report_unknown(decision.decision_id, "timed out").session.hold.hold_id


def done(_grant):
    return "ok"


def write_roster(folder, staff):
    lines = (
        f"- {{name: {name}, roles: [{roles}], sha256: '{digest(name)}', "
        f"groups: [{'finance' * name.startswith('finance')}]}}\n"
        for name, roles in staff.items()
        if roles
    )
    (folder / "roster.new").write_text("".join(lines))
    (folder / "roster.new").replace(folder / "roster.yaml")


@contextlib.contextmanager
def console(*arguments, cwd=None):
    """Gives its own address, and what it printed at the start."""
    command = [*STATELATCH, "console", "--listen", "127.0.0.1:0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=cwd) as process:
        try:
            printed = ""
            while not re.search(r"secret=|own token at", printed):
                line = process.stdout.readline()
                assert line, printed
                printed += line
            yield re.search(r"listening on (\S+)", printed)[1], printed
        finally:
            process.terminate()


def sidecar_in(folder, listen):
    roster = folder / "roster.yaml"
    return spawned(folder / "policy.yaml", folder / "data", "--roster", roster, listen=listen)


@contextlib.contextmanager
def opened(folder, *, masks=True, policy=POLICY):
    """With a masked field in the policy, users' messages are masked too."""
    write_policy(folder, policy, PROTO.replace("MASK", "[debug_redact = true]" * masks))
    write_roster(folder, STAFF)
    with (
        kept_port() as port,
        sidecar_in(folder, f"127.0.0.1:{port}") as sidecar,
        Client(sidecar.address) as client,
    ):
        token_file = sidecar.data / "admin.token"
        with console("--sidecar", sidecar.address, "--token-file", token_file) as (url, printed):
            yield Office(folder, sidecar, client, url, printed)
