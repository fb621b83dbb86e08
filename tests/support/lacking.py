"""What a test needs, and this machine may not have."""

import os

import pytest


def lacking(why):
    """Skip the test. CI has everything, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
