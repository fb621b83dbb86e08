import re

from tests.adapters.sidecar import ROOT, spawned


def test_the_examples_in_the_manual_print_what_it_says(tmp_path, monkeypatch, capsys):
    manual = (ROOT / "docs/guides/frameworks.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == manual.count("```python") > 0
    with spawned(ROOT / "examples/ordering", tmp_path) as sidecar:
        monkeypatch.setenv("STATELATCH_SIDECAR", sidecar.address)
        for code, output in examples:
            exec(code, {"__name__": "__main__"})
            assert capsys.readouterr().out == output
