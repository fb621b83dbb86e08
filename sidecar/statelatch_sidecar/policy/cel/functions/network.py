"""Kubernetes' functions on URLs, IP addresses and ranges, and their like for e-mail addresses."""

from collections.abc import Callable
from operator import attrgetter
from urllib.parse import parse_qs

from statelatch_sidecar.policy.cel.addresses import ADDRESSES, CIDR, IP, URL, Email
from statelatch_sidecar.policy.cel.errors import ArgumentError
from statelatch_sidecar.policy.cel.values import Overloads

_BROADCAST = IP.parse("255.255.255.255")
_LINK_LOCAL_MULTICAST = CIDR.parse("224.0.0.0/24")


def _parses(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def test(text: str) -> bool:
        try:
            parse(text)
        except ArgumentError:
            return False
        return True

    return test


def _is_link_local_multicast(ip: IP) -> bool:
    if ip.address.version == 4:
        return _contains_ip(_LINK_LOCAL_MULTICAST, ip)
    # The second byte of an IPv6 multicast address ends with its scope.
    return ip.address.is_multicast and ip.address.packed[1] & 0x0F == 2


def _is_global_unicast(ip: IP) -> bool:
    """As in Kubernetes, this is true of private ranges too."""
    address = ip.address
    is_local = address.is_unspecified or address.is_loopback or address.is_link_local
    return not (is_local or address.is_multicast or ip == _BROADCAST)


def _contains_ip(outer: CIDR, ip: IP) -> bool:
    return ip.address in outer.network


def _contains_cidr(outer: CIDR, inner: CIDR) -> bool:
    return outer.prefix_length <= inner.prefix_length and _contains_ip(outer, inner.ip)


OVERLOADS: Overloads = [
    ("string", [ADDRESSES], str),
    ("url", [str], URL.parse),
    ("isURL", [str], _parses(URL.parse)),
    ("getScheme", [URL], attrgetter("scheme")),
    ("getHost", [URL], attrgetter("host")),
    ("getHostname", [URL], attrgetter("hostname")),
    ("getPort", [URL], attrgetter("port")),
    ("getEscapedPath", [URL], attrgetter("escaped_path")),
    ("getQuery", [URL], lambda url: parse_qs(url.query, keep_blank_values=True, errors="strict")),
    ("email", [str], Email.parse),
    ("isEmail", [str], _parses(Email.parse)),
    ("getLocalPart", [Email], attrgetter("local_part")),
    ("getDomain", [Email], attrgetter("domain")),
    ("ip", [str], IP.parse),
    ("isIP", [str], _parses(IP.parse)),
    ("ip.isCanonical", [str], lambda text: str(IP.parse(text)) == text),
    ("family", [IP], attrgetter("address.version")),
    ("isUnspecified", [IP], attrgetter("address.is_unspecified")),
    ("isLoopback", [IP], attrgetter("address.is_loopback")),
    ("isLinkLocalUnicast", [IP], attrgetter("address.is_link_local")),
    ("isLinkLocalMulticast", [IP], _is_link_local_multicast),
    ("isGlobalUnicast", [IP], _is_global_unicast),
    ("cidr", [str], CIDR.parse),
    ("isCIDR", [str], _parses(CIDR.parse)),
    ("containsIP", [CIDR, IP], _contains_ip),
    ("containsIP", [CIDR, str], lambda outer, text: _contains_ip(outer, IP.parse(text))),
    ("containsCIDR", [CIDR, CIDR], _contains_cidr),
    ("containsCIDR", [CIDR, str], lambda outer, text: _contains_cidr(outer, CIDR.parse(text))),
    ("ip", [CIDR], attrgetter("ip")),
    ("masked", [CIDR], lambda cidr: CIDR(IP(cidr.network.network_address), cidr.prefix_length)),
    ("prefixLength", [CIDR], attrgetter("prefix_length")),
]
