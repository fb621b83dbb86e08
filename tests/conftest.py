import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def conversations():
    """The recorded conversations, which are kept beside the checkout and not in it."""
    folder = ROOT.parent / "shared" / "conversations"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the recorded conversations are not in ../shared/conversations")
    return folder
