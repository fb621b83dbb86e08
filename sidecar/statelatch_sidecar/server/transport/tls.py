"""TLS for the sidecar's TCP addresses, with certificates that can be renewed as it runs."""

from typing import Any

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from statelatch_sidecar.server.access.rotation import RotatingFiles


def configuration(chain: bytes, key: bytes, client_ca: bytes | None = None) -> Any:
    """Check the PEM files, and return them as gRPC's certificate configuration.

    Raises `ValueError` with the cause, where gRPC would say only that it cannot listen.
    """
    own, *_ = _certificates(chain, "the certificate")
    try:
        public_key = load_pem_private_key(key, password=None).public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("the key is not a PEM private key without a password") from None
    if public_key != own.public_key():
        raise ValueError("the key is not that of the first certificate")
    if client_ca is not None:
        _certificates(client_ca, "the clients' authority")
    return grpc.ssl_server_certificate_configuration([(key, chain)], client_ca)


def credentials(files: RotatingFiles[Any], *, mutual: bool) -> grpc.ServerCredentials:
    """Return credentials that give each new connection the files' latest certificate."""
    given = files.value

    def renewed() -> Any:
        nonlocal given
        earlier, given = given, files.value
        # None tells gRPC that nothing has changed.
        return None if given is earlier else given

    return grpc.dynamic_ssl_server_credentials(given, renewed, require_client_authentication=mutual)


def _certificates(pem: bytes, what: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        raise ValueError(f"{what} is not in PEM form") from None
