import os
import re
import subprocess
import sys

from tests.support.policies import EXAMPLES


def test_the_demo_is_refused_corrected_allowed_and_verified(tmp_path):
    env = {**os.environ, "TMPDIR": str(tmp_path), "COLUMNS": "80", "PYTHONIOENCODING": "ascii"}
    demo = [sys.executable, EXAMPLES / "ordering" / "demo.py"]
    output = subprocess.check_output(demo, env=env, text=True, timeout=120)

    refusals = ["ACTION_NOT_ALLOWED", "INVALID_PARAMS", "MISSING_FACT", "GUARD_FAILED"]
    assert re.findall(r"REFUSED (\w+)", output) == refusals
    assert "state done" in output
    verified = int(re.search(r"Ledger intact: (\d+) records", output)[1])
    assert [int(n) for n in re.findall(r"\| +(\d+) ", output)] == list(range(1, verified + 1))
    assert all(len(line) <= 80 and line.isprintable() for line in output.splitlines())
    assert not list(tmp_path.iterdir())
