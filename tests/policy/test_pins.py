"""The file of pinned tools."""

from statelatch_sidecar.policy.pins import Listing, Pins, read_pins


def test_the_file_escapes_what_a_reader_cannot_see_and_loses_nothing():
    pins = Pins({"server": Listing("é\u2800\u200b\ufe0f\xa0\U000e0041")})
    assert r'"é\u2800\u200b\ufe0f\u00a0\udb40\udc41"' in pins.text()
    assert read_pins(pins.text()) == pins
