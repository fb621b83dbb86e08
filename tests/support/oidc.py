"""A real OpenID Connect provider on loopback: npm's `oidc-provider`."""

import contextlib
import functools
import json
import subprocess
import time
from pathlib import Path

from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support.npm import made
from tests.support.ports import kept_port

PACKAGE = Path(__file__).with_name("oidc-provider")
CLIENT_ID, CLIENT_SECRET = "console", "a secret: 100% for tests"
PUBLIC_CLIENT_ID = "console-without-secret"


def account(name, *groups, verified=True):
    return {"email": f"{name}@corp.invalid", "email_verified": verified, "groups": list(groups)}


ACCOUNTS = {
    "finance-1": account("finance-1", "Finance", "Everyone"),
    "finance-2": account("finance-2", "Finance"),
    "support-1": account("support-1", "Support"),
    "it-1": account("it-1", "IT", "Finance"),
    "visitor": account("visitor", "Everyone"),
    "unverified": account("finance-1", "Finance", verified=False),
}
ROSTER = """\
- {sso_group: Finance, roles: [reviewer], groups: [finance]}
- {sso_group: Support, roles: [reviewer]}
- {sso_group: IT, roles: [auditor, admin]}
"""


@functools.cache
def signing_key(name):
    return RSAKey.generate_key(2048, {"kid": name})


class Provider:
    def __init__(self, folder, port, consoles, certificate):
        self.issuer = f"{'https' if certificate else 'http'}://127.0.0.1:{port}"
        self.flags = ["--oidc-issuer", self.issuer, "--oidc-client-id", CLIENT_ID]
        self._file, self._process = folder / "provider.json", None
        back = {"redirect_uris": [f"{url}/sign-in/callback" for url in consoles]}
        renews = {"grant_types": ["authorization_code", "refresh_token"]}
        self._settings = {
            "issuer": self.issuer,
            "clients": [
                {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, **back, **renews},
                {"client_id": PUBLIC_CLIENT_ID, "token_endpoint_auth_method": "none", **back},
            ],
            "tls": certificate
            and {"cert": certificate.certificate.read_text(), "key": certificate.key.read_text()},
        }

    def configure(self, lifetime_s=3600, **accounts):
        """Give some accounts other claims, or None. Whatever is not named is as at the start."""
        settings = self._settings | {"lifetime_s": lifetime_s, "accounts": ACCOUNTS | accounts}
        self._file.with_suffix(".new").write_text(json.dumps(settings))
        self._file.with_suffix(".new").replace(self._file)

    def start(self, key="first"):
        self._key = signing_key(key)
        self._settings["jwks"] = {"keys": [self._key.as_dict(private=True)]}
        self.configure()
        command = ["node", PACKAGE / "provider.js", self._file]
        with self._file.with_suffix(".log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        while "listening" not in (printed := self._file.with_suffix(".log").read_text()):
            assert self._process.poll() is None, printed
            time.sleep(0.02)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._file.with_suffix(".log").write_text("")

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.stop()
            self.start()

    def id_token(self, name="finance-1", key=None, **changes):
        """A token signed as the provider would, with claims that it might never give."""
        now_s, key = int(time.time()), key or self._key
        own = {"iss": self.issuer, "aud": CLIENT_ID, "sub": name, "iat": now_s, "exp": now_s + 3600}
        claims = {k: v for k, v in (own | ACCOUNTS[name] | changes).items() if v is not None}
        algorithm = "HS256" if key.key_type == "oct" else "RS256"
        return jwt.encode({"alg": algorithm, "kid": key.kid or self._key.kid}, claims, key)


@contextlib.contextmanager
def provider_in(folder, *consoles, certificate=None):
    """`consoles` are the addresses to which it may send a browser back."""
    made("oidc-provider", PACKAGE)
    with kept_port() as port:
        provider = Provider(folder, port, consoles or ["http://127.0.0.1"], certificate)
        try:
            provider.start()
            yield provider
        finally:
            provider.stop()
