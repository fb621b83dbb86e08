import hashlib

from statelatch_sidecar.ledger.set_digest import PRIME, SetDigest


def digest(added, removed=(), start=b""):
    found = SetDigest(start)
    for member in added:
        found.add(member)
    for member in removed:
        found.remove(member)
    return bytes(found)


def test_it_depends_on_the_members_and_not_on_how_they_came():
    direct = digest([b"a", b"c"])
    assert digest([b"c"], [b"b"], start=digest([b"b", b"a"])) == direct
    assert direct not in (digest([b"a"]), digest([b"a", b"c", b"c"]), digest([b"ac"]))
    assert digest([], [b"a", b"c"], start=direct) == digest([]) == b""


def test_it_is_the_documented_product():
    a, b = (int.from_bytes(hashlib.shake_256(member).digest(384)) for member in (b"a", b"b"))
    assert digest([b"a", b"b"]) == (a * b % (2**3072 - 1103717)).to_bytes(384)
    assert pow(3, PRIME - 1, PRIME) == 1
