"""URLs, e-mail addresses, IP addresses and IP ranges as values.

Text that two readers could take for different addresses is not parsed, so the address that a rule
checks is the address that a tool uses. `str` of a value parses to the same value.
"""

import ipaddress
import re
from typing import Self
from urllib.parse import quote

from msgspec import Struct

from statelatch_sidecar.policy.cel.errors import ArgumentError

_DOMAIN = r"[a-zA-Z0-9_-]++(?>\.[a-zA-Z0-9_-]++)*+"
_URL = re.compile(
    rf"""
    (?: (?P<scheme> [a-zA-Z][a-zA-Z0-9+.-]*+ ) :
        (?: // (?P<user> [a-zA-Z0-9._~%!$&'()*+,;=:-]*+ @ )?
               (?: (?P<host> {_DOMAIN} ) \.? | \[ (?P<ipv6> [0-9a-fA-F:]++ ) \] )?
               (?: : (?P<port> [0-9]{{1,5}} ) )? (?= [/?\#] | \Z )
          | (?! // ) )
      | (?= / (?! / ) ) )
    (?P<path> [^?\#]*+ ) (?: \? (?P<query> [^\#]*+ ) )? (?: \# .*+ )?
    """,
    re.VERBOSE,
)
# Browsers drop control characters and outer spaces, and read a backslash as a slash.
_UNSAFE_IN_URL = re.compile(r"[\x00-\x1f\x7f\\]|%(?![0-9a-fA-F]{2})| \Z")
# Browsers find a host in `https:example.com` and in `https:///example.com`.
_NEED_HOST = frozenset({"http", "https", "ws", "wss", "ftp"})
# Resolvers read `2130706433` and `0x7f.1` as 127.0.0.1.
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
_LAST_PORT = 65535
# Without `%` and `!`, by which some servers relay mail to another domain.
_ATOM = r"[a-zA-Z0-9#$&'*+/=?^_`{|}~-]++"
_EMAIL = re.compile(rf"({_ATOM}(?>\.{_ATOM})*+)@({_DOMAIN})")


class URL(Struct, frozen=True):
    """An absolute URL or an absolute path, as a client would request it."""

    text: str
    scheme: str
    hostname: str
    port: str
    escaped_path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = None if _UNSAFE_IN_URL.search(text) else _URL.fullmatch(text)
        if parts is None or int(parts["port"] or 0) > _LAST_PORT:
            raise ArgumentError("the text is not an absolute URL that every client reads alike")
        scheme, hostname = (parts["scheme"] or "").lower(), (parts["host"] or "").lower()
        if parts["ipv6"]:
            hostname = str(IP.parse(parts["ipv6"]))
        elif _NUMERIC_LABEL.fullmatch(hostname.rpartition(".")[2]):
            hostname = str(IP.parse(hostname))
        if (scheme in _NEED_HOST and not hostname) or (parts["ipv6"] and ":" not in hostname):
            raise ArgumentError("the URL has no host")
        port = str(int(parts["port"])) if parts["port"] else ""
        path = quote(_without_dots(parts["path"]), safe="/%:@!$&'()*+,;=[]")
        return cls(text, scheme, hostname, port, path, parts["query"] or "")

    @property
    def host(self) -> str:
        name = f"[{self.hostname}]" if ":" in self.hostname else self.hostname
        return f"{name}:{self.port}" if self.port else name

    def __str__(self) -> str:
        return self.text


def _without_dots(path: str) -> str:
    """Resolve `.` and `..`, escaped or not, as a browser does. `mailto:` and its like have none."""
    if not path.startswith("/"):
        return ""
    kept: list[str] = []
    for segment in path[1:].split("/"):
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del kept[-1:]
        elif dots != ".":
            kept.append(segment)
    return "/".join(["", *kept, *([""] if dots in (".", "..") else [])])


class Email(Struct, frozen=True):
    """One bare e-mail address, with its domain in lower case."""

    local_part: str
    domain: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _EMAIL.fullmatch(text)
        # Mail libraries decode `=?utf-8?…?=`, which can hide another address.
        if parts is None or "=?" in text:
            raise ArgumentError("the text is not one bare e-mail address")
        return cls(parts[1], parts[2].lower())

    def __str__(self) -> str:
        return f"{self.local_part}@{self.domain}"


class IP(Struct, frozen=True):
    """An IPv4 or IPv6 address. As in Kubernetes, it has no zone and is not IPv4 mapped to IPv6."""

    address: ipaddress.IPv4Address | ipaddress.IPv6Address

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            raise ArgumentError("the text is not an IP address") from None
        if address.version == 6 and (address.scope_id or address.ipv4_mapped):
            raise ArgumentError("the IP address has a zone, or is IPv4 written as IPv6")
        return cls(address)

    def __str__(self) -> str:
        return str(self.address)


class CIDR(Struct, frozen=True):
    """A range of IP addresses: an address, and how many of its first bits the range shares."""

    ip: IP
    prefix_length: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if parts := re.fullmatch("([^/]+)/(0|[1-9][0-9]{0,2})", text):
            ip, length = IP.parse(parts[1]), int(parts[2])
            if length <= ip.address.max_prefixlen:
                return cls(ip, length)
        raise ArgumentError("the text is not an IP range such as 10.0.0.0/8")

    @property
    def network(self) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
        return ipaddress.ip_network((self.ip.address, self.prefix_length), strict=False)

    def __str__(self) -> str:
        return f"{self.ip}/{self.prefix_length}"


# By the name of its CEL type.
ADDRESS_TYPES: dict[str, type[URL | Email | IP | CIDR]] = {
    "net.URL": URL,
    "net.Email": Email,
    "net.IP": IP,
    "net.CIDR": CIDR,
}
ADDRESSES = tuple(ADDRESS_TYPES.values())
