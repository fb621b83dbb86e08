"""A real sidecar and a real console on loopback, with a token for each role.

Both run on an event loop in another thread, which spares two interpreters for each pair.
"""

import asyncio
import contextlib
import itertools
import re
import ssl
import subprocess
from argparse import Namespace
from html import unescape

import grpc
import httpx2

from statelatch import Client
from statelatch.v1.audit_service_pb2 import ListRecordsRequest
from statelatch.v1.caller_service_pb2 import GetCallerRequest
from statelatch.v1.caller_service_pb2_grpc import CallerServiceStub
from statelatch.v1.record_pb2 import RecordFilter
from statelatch_sidecar.cli.connection import open_channel
from statelatch_sidecar.cli.listening import listen
from statelatch_sidecar.console import app
from statelatch_sidecar.console.sign_ins import SignIns
from statelatch_sidecar.console.site import PublicSite
from statelatch_sidecar.policy.loader import load_policy
from statelatch_sidecar.server.access.roster import digest
from statelatch_sidecar.server.sidecar import Security, serving
from tests.server.calls import bearer
from tests.support.policies import write_policy
from tests.support.ports import kept_port
from tests.support.sidecars import STATELATCH, Served
from tests.support.waiting import eventually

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


class Office(contextlib.ExitStack):
    """Serves a folder's policy and roster, on the event loop of anyio's `portal`."""

    def __init__(self, portal, folder, *, sso=None, sso_client=None, console_port=0):
        super().__init__()
        self.folder, self.portal, self.sign_ins = folder, portal, SignIns()
        address, self._sso = f"127.0.0.1:{self.enter_context(kept_port())}", sso
        self._serving = self.enter_context(contextlib.ExitStack())
        self._start_sidecar(address)
        channel = self.enter_context(grpc.insecure_channel(address))
        self.sidecar = Served(address, folder / "data", channel)
        self.client = self.enter_context(Client(address))
        console = _console(address, console_port, self.sign_ins, sso_client)
        self.url = self.enter_context(portal.wrap_async_context_manager(console))

    def _start_sidecar(self, address):
        policy = load_policy(self.folder / "policy.yaml")
        security = Security(self.folder / "roster.yaml", sso=self._sso)
        sidecar = serving(policy, self.folder / "data", [address], security=security)
        self._serving.enter_context(self.portal.wrap_async_context_manager(sidecar))

    @contextlib.contextmanager
    def sidecar_down(self):
        self._serving.close()
        try:
            yield
        finally:
            self._start_sidecar(self.sidecar.address)

    def another_console(self, port, sso_client):
        """A context manager that gives the console's address."""
        console = _console(self.sidecar.address, port, SignIns(), sso_client)
        return self.portal.wrap_async_context_manager(console)

    def session(self, subject="", name=""):
        number = next(_numbers)
        return self.client.open_session(name or f"s{number}", subject=subject or f"user-{number}")

    def records(self, **wanted):
        request = ListRecordsRequest(filter=RecordFilter(**wanted), page_size=1000)
        return self.sidecar.audit.ListRecords(request, metadata=self.sidecar.admin).records

    def staff(self, **changes):
        """Give some names other roles, or none, and wait until the sidecar has seen it."""
        write_roster(self.folder, staff := STAFF | changes)
        wanted = [sorted(roles.split(", ")) if roles else None for roles in staff.values()]
        eventually(lambda: list(map(self._roles_of, staff)) == wanted)

    def _roles_of(self, token):
        with contextlib.suppress(grpc.RpcError):
            stub = CallerServiceStub(self.sidecar.channel)
            return list(stub.GetCaller(GetCallerRequest(), metadata=bearer(token)).roles)
        return None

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

    def cookies(self):
        """As Playwright takes them."""
        url = str(self.http.base_url)
        return [{"name": n, "value": v, "url": url} for n, v in self.http.cookies.items()]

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
def console_process(*arguments, cwd=None):
    """`statelatch console`. Gives its own address, and what it printed at the start."""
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


@contextlib.asynccontextmanager
async def _console(sidecar_address, port, sign_ins, sso_client):
    with listen(f"127.0.0.1:{port}", unless_local="") as listener:
        site = PublicSite(f"http://127.0.0.1:{listener.getsockname()[1]}", local=True)
        async with open_channel(Namespace(sidecar=sidecar_address)) as (_, channel):
            server = app.server(app.application(channel, site, sign_ins, sso_client), None)
            running = asyncio.create_task(server.serve([listener]))
            try:
                yield site.url
            finally:
                server.should_exit = True
                await running


def write_files(folder, policy=POLICY, *, masks=True):
    """With a masked field in the policy, users' messages are masked too."""
    write_policy(folder, policy, PROTO.replace("MASK", "[debug_redact = true]" * masks))
    write_roster(folder, STAFF)
