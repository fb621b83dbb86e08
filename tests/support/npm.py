"""The npm packages that tests need, which `make` installs or builds."""

import fcntl
import functools

from tests.languages.tools import require, run


@functools.cache
def made(target, package):
    """Bring a target of the Makefile up to date, and return its package's folder."""
    require("node", "npm", "make")
    # Several of pytest's workers may come here at once.
    with (package / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("make", target)
    return package
