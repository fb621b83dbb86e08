"""A backend with its address and secrets filled in from the environment."""

import re
from collections.abc import Mapping

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.values import REDACTED
from statelatch_sidecar.policy.model import Backend
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.runtime.backends.transport import Transport

# A shorter value, such as a version or a region, is likely to be a result's own data too.
_SHORTEST_SECRET = 8


class ResolvedBackend:
    """A backend's transport and headers. Raises `StartError` for a missing or bad variable."""

    def __init__(self, backend: Backend, environment: Mapping[str, str]) -> None:
        in_headers = [
            name for value in backend.headers.values() for name in value.get_identifiers()
        ]
        names = dict.fromkeys([backend.address_variable, *in_headers])
        # A value from a file or a Secret often ends in a line break.
        values = {name: environment.get(name, "").strip() for name in names}
        if missing := [name for name, value in values.items() if not value]:
            raise StartError(
                f"the backend `{backend.name}` needs {listing(missing)} in the environment"
            )
        self.headers = {name: value.substitute(values) for name, value in backend.headers.items()}
        if unfit := [
            name for name, value in self.headers.items() if not re.fullmatch("[ -~]+", value)
        ]:
            raise StartError(
                f"the header {listing(unfit)} of `{backend.name}` must be one line of ASCII"
            )

        address = values[backend.address_variable]
        try:
            self.transport = _transport(backend, address)
        except ValueError as error:
            raise StartError(f"{backend.address_variable} must be {error}") from None

        # A host's name that is a plain word, such as `inventory`, may be a result's own word too.
        authority = address.split("://")[-1].split("/")[0]
        places = [place for place in (address, authority) if re.search("[.:]", place)]
        private = [*places, *(values[name] for name in in_headers)]
        self._private = [
            re.compile("".join(map(_spellings, value)))
            for value in sorted(private, key=len, reverse=True)
            if len(value) >= _SHORTEST_SECRET
        ]
        self._short = [
            re.compile(rf"(?<![^\W_]){''.join(map(_spellings, value))}(?![^\W_])")
            for value in private
            if len(value) < _SHORTEST_SECRET
        ]

    def scrub_error(self, text: str) -> str:
        """Scrub an error's text, of short values too: no fact is read from it."""
        text = self.scrub(text)
        for short in self._short:
            text = short.sub(REDACTED, text)
        return text

    def scrub(self, text: str) -> str:
        """Mask the backend's address and its headers' variables, which it may quote."""
        for private in self._private:
            text = private.sub(REDACTED, text)
        return text


def _spellings(character: str) -> str:
    """Return a pattern for a character as it is, and as JSON or a URL escapes it."""
    if character.isalnum():
        return character
    code = ord(character)
    return rf"(?:\\?{re.escape(character)}|(?i:\\u{code:04x}|%{code:02x}))"


def _transport(backend: Backend, address: str) -> Transport:
    if backend.service:
        from statelatch_sidecar.runtime.backends.grpc_transport import GrpcTransport

        return GrpcTransport(address)
    from statelatch_sidecar.runtime.backends.http_transport import HttpTransport

    return HttpTransport(address)
