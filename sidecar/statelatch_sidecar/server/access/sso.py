"""Single sign-on: who an OpenID Connect provider's ID token says that a caller is.

A token is verified against keys that are in memory. One task fetches them, so no call but a
person's own ever waits for the provider.
"""

import asyncio
from contextlib import suppress
from typing import Any

from joserfc.jwk import KeySet

from statelatch_sidecar.domain.errors import CallError, Cause, StartError
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.oidc import id_tokens
from statelatch_sidecar.oidc.provider import Provider, ProviderUnavailable
from statelatch_sidecar.runtime.clock import Clock
from statelatch_sidecar.runtime.faults import log
from statelatch_sidecar.server.access.authentication import KeysOutdated, SsoIdentity, SsoSettings
from statelatch_sidecar.server.access.roster import check_name

FETCH_EVERY_S = 300
# The provider may have withdrawn a key since, so keys this old are not used.
KEYS_TRUSTED_S = 3 * FETCH_EVERY_S
# Anyone can send a token with an unknown key. These bound what that costs.
FETCH_PAUSE_S = 1
WAITING_CALLS = 64


class SingleSignOn:
    """Verifies one provider's ID tokens. Raises `StartError` for an unusable issuer."""

    def __init__(self, settings: SsoSettings, clock: Clock) -> None:
        self._settings, self._clock = settings, clock
        try:
            self._provider = Provider(settings.issuer)
        except ValueError as error:
            raise StartError(f"--oidc-issuer: expected {error}") from None
        self._keys, self._trusted_until_s = KeySet([]), 0
        # Why the last fetch failed. Empty if it did not.
        self._failure = "it has not answered yet"
        self._fetch_wanted, self._next_fetch_done = asyncio.Event(), asyncio.Event()
        self._waiting = 0
        self._task = asyncio.create_task(self._follow_keys())

    def identify(self, token: str) -> SsoIdentity:
        """Return who a token is for. Raises `CallError`, as `KeysOutdated` if a fetch may help."""
        settings, now_s = self._settings, self._clock() // SECOND_US
        keys = self._keys if now_s < self._trusted_until_s else KeySet([])
        try:
            claims = id_tokens.verify(token, keys, settings.issuer, settings.client_id, now_s)
            return SsoIdentity(
                _name(claims, settings.name_claim), _groups(claims, settings.groups_claim)
            )
        except id_tokens.UnknownKey as error:
            if not self._failure:
                raise KeysOutdated(Cause.BAD_TOKEN, str(error)) from None
            message = f"the sidecar cannot get the sign-in provider's keys: {self._failure}"
            raise KeysOutdated(Cause.PROVIDER_UNAVAILABLE, message) from None
        except id_tokens.InvalidToken as error:
            raise CallError(Cause.BAD_TOKEN, str(error)) from None

    async def fetch_keys(self) -> None:
        """Wait for a fetch that begins after this call, whether or not it succeeds."""
        if self._waiting >= WAITING_CALLS:
            message = f"{WAITING_CALLS} calls are waiting for the sign-in provider's keys"
            raise CallError(Cause.PROVIDER_UNAVAILABLE, message)
        self._waiting += 1
        try:
            self._fetch_wanted.set()
            await self._next_fetch_done.wait()
        finally:
            self._waiting -= 1

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._provider.close()

    async def _follow_keys(self) -> None:
        while True:
            done, self._next_fetch_done = self._next_fetch_done, asyncio.Event()
            self._fetch_wanted.clear()
            await self._fetch()
            done.set()
            await asyncio.sleep(FETCH_PAUSE_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._fetch_wanted.wait(), FETCH_EVERY_S)

    async def _fetch(self) -> None:
        earlier, issuer = self._failure, self._settings.issuer
        try:
            self._keys = await self._provider.keys(await self._provider.metadata())
            self._failure = ""
            self._trusted_until_s = self._clock() // SECOND_US + KEYS_TRUSTED_S
        except Exception as error:
            # One that escaped would end the following of the keys, and leave calls waiting.
            self._failure = str(error) if isinstance(error, ProviderUnavailable) else repr(error)
        if self._failure == earlier:
            return
        if self._failure:
            log.error("cannot get the keys of %s: %s", issuer, self._failure)
        else:
            log.info("single sign-on with %s", issuer)


def _claim(claims: dict[str, Any], name: str) -> Any:
    """Return a claim, or None. Anyone may have typed an `email` that is not verified."""
    verified = claims.get("email_verified")
    if name == "email" and name in claims and verified is not True and verified != "true":
        raise id_tokens.InvalidToken(
            "the provider does not say that the email address is verified, so it names nobody"
        )
    return claims.get(name)


def _name(claims: dict[str, Any], claim: str) -> str:
    name = _claim(claims, claim)
    if not isinstance(name, str):
        advice = "have the provider add it, or change --oidc-name-claim"
        raise id_tokens.InvalidToken(f"the ID token has no `{claim}` to name the person; {advice}")
    try:
        check_name(name)
        # A letter of another alphabet could make a name look like someone else's.
        if not name.isascii():
            raise ValueError("it has a character that is not ASCII")
    except ValueError as error:
        raise id_tokens.InvalidToken(f"the ID token's `{claim}` is no name: {error}") from None
    # Some providers give a name in the case in which it was typed at sign-in.
    return name if claim == "sub" else name.lower()


def _groups(claims: dict[str, Any], claim: str) -> frozenset[str]:
    groups = _claim(claims, claim)
    if isinstance(groups, str):
        return frozenset([groups])
    if not isinstance(groups, list):
        advice = "join a group, have the provider add the claim, or change --oidc-groups-claim"
        raise id_tokens.InvalidToken(f"the ID token has no `{claim}`, so no role; {advice}")
    return frozenset(group for group in groups if isinstance(group, str))
