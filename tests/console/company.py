"""An office whose people also have accounts at a real OpenID Connect provider."""

import contextlib

from statelatch_sidecar.console.sso import SsoClient
from statelatch_sidecar.server.access.authentication import SsoSettings
from statelatch_sidecar.server.access.roster import digest
from tests.console import harness
from tests.support.oidc import CLIENT_ID, CLIENT_SECRET, ROSTER, provider_in
from tests.support.ports import kept_port

# A token is its name.
TOKENS = "".join(
    f"- {{name: {name}, roles: [{roles}], sha256: '{digest(name)}', sso_name: {account}}}\n"
    for name, roles, account in [
        ("desk-2", "reviewer", "finance-2@corp.invalid"),
        ("lead", "reviewer, auditor, admin", "none"),
    ]
)


class Company(harness.Office):
    """`spare_port` is for a console that a test starts. The provider knows its address too."""

    def __init__(self, portal, folder, provider, port, spare_port, sidecars_issuer=""):
        self.provider, self.spare_port = provider, spare_port
        write_files(folder)
        sso = SsoSettings(sidecars_issuer or provider.issuer, CLIENT_ID)
        super().__init__(portal, folder, sso=sso, sso_client=self._sso_client(), console_port=port)

    def spare_console(self):
        return self.another_console(self.spare_port, self._sso_client())

    def _sso_client(self):
        return SsoClient(self.provider.issuer, CLIENT_ID, CLIENT_SECRET)


def write_files(folder, policy=harness.POLICY):
    harness.write_files(folder, policy)
    (folder / "roster.yaml").write_text(ROSTER + TOKENS)


@contextlib.contextmanager
def company_in(portal, folder):
    with (
        kept_port() as port,
        kept_port() as spare_port,
        provider_in(folder, *(f"http://127.0.0.1:{p}" for p in (port, spare_port))) as provider,
        Company(portal, folder, provider, port, spare_port) as company,
    ):
        yield company
