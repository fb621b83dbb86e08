"""An office whose people also have accounts at a real OpenID Connect provider."""

import contextlib
from dataclasses import dataclass

from statelatch import Client
from statelatch_sidecar.server.access.roster import digest
from tests.console.harness import POLICY, PROTO, Office, console
from tests.support.oidc import CLIENT_SECRET, ROSTER, Provider, provider_in
from tests.support.policies import write_policy
from tests.support.ports import kept_port
from tests.support.sidecars import spawned

# A token is its name.
TOKENS = "".join(
    f"- {{name: {name}, roles: [{roles}], sha256: '{digest(name)}', sso_name: {account}}}\n"
    for name, roles, account in [
        ("desk-2", "reviewer", "finance-2@corp.invalid"),
        ("lead", "reviewer, auditor, admin", "none"),
    ]
)


@dataclass
class Company(Office):
    provider: Provider
    # The address of a console that a test may start for itself. The provider knows it.
    spare_url: str

    def spare_console(self, *flags):
        listen = self.spare_url.removeprefix("http://")
        return console("--sidecar", self.sidecar.address, "--listen", listen, *flags)

    @property
    def console_flags(self):
        return [*self.provider.flags, "--oidc-client-secret-file", self.folder / "secret"]


def write_files(folder, policy=POLICY):
    write_policy(folder, policy, PROTO.replace("MASK", "[debug_redact = true]"))
    (folder / "roster.yaml").write_text(ROSTER + TOKENS)
    (folder / "secret").write_text(f"{CLIENT_SECRET}\n")


def sidecar_of(folder, provider, *flags, data="data", env=None):
    roster = ("--roster", folder / "roster.yaml")
    return spawned(folder / "policy.yaml", folder / data, *roster, *provider.flags, *flags, env=env)


@contextlib.contextmanager
def company_in(folder):
    write_files(folder)
    with kept_port() as port, kept_port() as spare_port:
        url, spare_url = (f"http://127.0.0.1:{number}" for number in (port, spare_port))
        with (
            provider_in(folder, url, spare_url) as provider,
            sidecar_of(folder, provider) as sidecar,
            Client(sidecar.address) as client,
        ):
            company = Company(folder, sidecar, client, url, "", provider, spare_url)
            flags = ("--sidecar", sidecar.address, "--listen", f"127.0.0.1:{port}")
            with console(*flags, *company.console_flags) as (_, company.printed):
                yield company
