"""Verifying an ID token, which is a provider's signed word for who someone is."""

from typing import Any

from authlib.oidc.core import CodeIDToken
from joserfc import errors, jwt
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

# A token travels in gRPC's metadata, of which the sidecar takes 16 KiB.
LONGEST_TOKEN = 15_000
# How far the provider's clock may be from this one.
LEEWAY_S = 30
# Only public keys. The console knows the client's secret, and could sign with that.
_ALGORITHMS = (
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    *("EdDSA", "Ed25519"),
)
# Providers add headers of their own.
_REGISTRY = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
_FAULTS = {
    "iss": "is from another issuer than --oidc-issuer",
    "aud": "is for another client than --oidc-client-id",
    "azp": "was given to another client than --oidc-client-id",
    "iat": "was issued in the future, so a clock is wrong",
    "nbf": "is not valid yet, so a clock is wrong",
    "nonce": "belongs to another sign-in",
}


class InvalidToken(Exception):
    """An ID token that proves nothing. The text says why, and quotes none of the token."""


class UnknownKey(InvalidToken):
    """None of the keys signed the token. The provider may have a newer one."""


def verify(
    token: str, keys: KeySet, issuer: str, client_id: str, now_s: int, nonce: str = ""
) -> dict[str, Any]:
    """Return a token's claims, once its signature, issuer, audience and times are checked."""
    try:
        signed = jwt.decode(token, keys, registry=_REGISTRY)
        claims = CodeIDToken(
            signed.claims,
            signed.header,
            {"iss": {"essential": True, "value": issuer}, "exp": {"essential": True}},
            {"client_id": client_id, "nonce": nonce},
        )
        claims.validate(now_s, LEEWAY_S)
    except (errors.InvalidKeyIdError, errors.BadSignatureError):
        raise UnknownKey("the ID token is not signed with a key of the provider's") from None
    except errors.ExpiredTokenError:
        raise InvalidToken("the ID token has expired; sign in again") from None
    except errors.MissingClaimError as error:
        raise InvalidToken(f"the ID token lacks the claim `{error.claim}`") from None
    except errors.ClaimError as error:
        fault = _FAULTS.get(error.claim, f"has a wrong `{error.claim}`")
        raise InvalidToken(f"the ID token {fault}") from None
    except (errors.JoseError, AttributeError, LookupError, TypeError, ValueError):
        raise InvalidToken("the ID token is not a JWT signed with a public key") from None
    return claims
