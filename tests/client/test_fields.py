import pickle

import pytest

from statelatch import FieldConflict, SidecarError


def test_writers_of_different_fields_both_succeed(session, account):
    session.set_fields("account", {"nickname": "Zoë"})
    written = session.set_fields("account", {"branch": 2**62 + 1})
    assert written.field_versions == {"nickname": 1, "branch": 1}
    assert (account()["nickname"], account()["branch"]) == ("Zoë", 2**62 + 1)


def test_a_conflict_names_the_field_and_the_version_to_write_with(session, account):
    session.set_fields("account", {"nickname": "first"})
    with pytest.raises(FieldConflict) as raised:
        session.set_fields("account", {"nickname": "second"})
    conflict = pickle.loads(pickle.dumps(raised.value))
    assert (conflict.field, conflict.version, account()["nickname"]) == ("nickname", 1, "first")
    session.set_fields("account", {"nickname": "second"}, versions={"nickname": conflict.version})
    assert account()["nickname"] == "second"


def test_a_repeated_write_is_no_conflict(session):
    first, again = (session.set_fields("account", {"branch": 1}, request_id="r") for _ in range(2))
    assert first == again


def test_a_field_that_is_not_the_hosts_is_refused(session):
    with pytest.raises(SidecarError, match="paid_cents") as raised:
        session.set_fields("account", {"paid_cents": 1})
    assert (raised.value.reason, raised.value.code.name) == (
        "CHANGE_REFUSED",
        "FAILED_PRECONDITION",
    )
