import os
import re
import subprocess
import sys

from tests.support.policies import ORDERING, ROOT
from tests.support.sidecars import spawned


def test_the_examples_in_the_manual_print_what_it_says(tmp_path):
    manual = (ROOT / "docs" / "client.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == manual.count("```python") > 0
    with spawned(ORDERING, tmp_path / "data") as sidecar:
        env = {**os.environ, "STATELATCH_SIDECAR": sidecar.address}
        for code, output in examples:
            assert (
                subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == output
            )
