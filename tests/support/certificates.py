"""Authorities and certificates for one test."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
SIGNING = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


class Issued(NamedTuple):
    certificate: object
    key: object


def issuer_in(folder):
    """A function that writes a certificate and its key. Without an authority, it makes one."""

    def issue(name, authority=None):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = issuer = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        signer = key
        if authority:
            issuer = x509.load_pem_x509_certificate(authority.certificate.read_bytes()).subject
            signer = serialization.load_pem_private_key(authority.key.read_bytes(), None)
        day, serial = timedelta(days=1), x509.random_serial_number()
        # Python 3.13 verifies strictly: it wants both key identifiers, and an authority's usage.
        own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
        host = x509.IPAddress(ip_address(name)) if name == "127.0.0.1" else x509.DNSName(name)
        draft = (
            x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - day, now + day)
            .add_extension(x509.BasicConstraints(not authority, None), critical=True)
            .add_extension(x509.SubjectAlternativeName([host]), critical=False)
            .add_extension(own_id, critical=False)
            .add_extension(signer_id, critical=False)
        )
        if not authority:
            draft = draft.add_extension(SIGNING, critical=True)
        certificate = draft.sign(signer, hashes.SHA256())
        files = Issued(folder / f"{serial}.crt", folder / f"{serial}.key")
        files.certificate.write_bytes(certificate.public_bytes(PEM))
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        files.key.write_bytes(key.private_bytes(PEM, *plain))
        return files

    return issue
