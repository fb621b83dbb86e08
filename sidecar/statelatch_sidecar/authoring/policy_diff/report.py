"""A comparison as one HTML page, which runs no script and fetches nothing."""

import json
from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files

from statelatch_sidecar.authoring.policy_diff.pairs import Pair, Side
from statelatch_sidecar.authoring.policy_diff.totals import BeforeAfter, Totals, label

# The most changes that a page lists.
LISTED_CHANGES = 1000
_SECURITY = "default-src 'none'; style-src 'unsafe-inline'"


def report(headline: str, about: Mapping[str, str], totals: Totals, changes: list[Pair]) -> str:
    """The page's HTML. `about` has the facts that stand under the headline."""
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    facts = "".join(f"<dt>{escape(k)}</dt><dd>{escape(v)}</dd>" for k, v in about.items())
    measure = {row.name: row for row in totals.measures}
    # Allowed calls would dwarf every other bar.
    charted = [label(row) for row in totals.measures if row.name != "allowed"]
    moved = f"{totals.differences['transitions']:,} changed"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_SECURITY}">
<title>Statelatch: {escape(headline)}</title>
<style>{style}</style>
<h1>{escape(headline)}</h1>
<dl>{facts}</dl>
<div class="tiles">
{_tile("Denied actions", measure["denied"])}
{_tile("Transitions", measure["transitions"], moved)}
{_tile("Hand-overs to people", measure["hand_overs"])}
</div>
{_chart("Totals", "Measure", charted)}
{_chart("Calls stopped, by rule", "Rule", totals.rules)}
{_chart("Transitions", "States", totals.transitions)}
{_changes(changes, totals.changes)}
</html>
"""


def _tile(title: str, row: BeforeAfter, note: str = "") -> str:
    note = note or ("no net change" if row.before == row.after else row.change)
    figures = f"<b>{row.before:,} → {row.after:,}</b><small>{note}</small>"
    return f'<section class="tile"><h2>{title}</h2>{figures}</section>'


def _chart(title: str, column: str, rows: list[BeforeAfter]) -> str:
    """A table with bars in it, so that it reads as well without them."""
    if not rows:
        return ""
    most = max(1, *(max(row.before, row.after) for row in rows))
    key = '<span class="before">■</span> before &ensp;<span class="after">■</span> after'
    numbers = "".join(f'<th class="number">{name}</th>' for name in ("Before", "After", "Change"))
    head = f"<th>{column}</th><th>{key}</th>{numbers}"
    return _table(title, "chart", head, (_bars(row, most) for row in rows))


def _bars(row: BeforeAfter, most: int) -> str:
    stress = " changed" if row.before != row.after else ""
    return (
        f'<th scope="row">{escape(row.name)}</th>'
        '<td><svg width="100%" height="20" aria-hidden="true">'
        f'<rect class="before" height="9" rx="2" width="{row.before / most:.2%}"/>'
        f'<rect class="after" y="11" height="9" rx="2" width="{row.after / most:.2%}"/></svg></td>'
        f'<td class="number">{row.before:,}</td><td class="number">{row.after:,}</td>'
        f'<td class="number{stress}">{row.change}</td>'
    )


def _changes(changes: list[Pair], total: int) -> str:
    if not changes:
        return ""
    title = "Changes" if len(changes) == total else f"The first {len(changes):,} changes"
    head = "<th>Session</th><th>Action</th><th>Before</th><th>After</th>"
    return _table(title, "changes", head, map(_change, changes))


def _change(pair: Pair) -> str:
    params = ""
    if pair.params:
        text = escape(json.dumps(pair.params, ensure_ascii=False))
        params = f"<details><summary>params</summary><code>{text}</code></details>"
    return (
        f"<td>{escape(pair.session_id)}<small>{escape(pair.place)}</small></td>"
        f"<td><code>{escape(pair.action)}</code>{params}</td>"
        f"<td>{_side(pair.before)}</td><td>{_side(pair.after)}</td>"
    )


def _side(side: Side) -> str:
    if side.verdict is None:
        return escape(str(side))
    details = str(side).removeprefix(side.verdict).lstrip(", ")
    return f'<b class="{side.verdict}">{side.verdict}</b><small>{escape(details)}</small>'


def _table(title: str, style: str, head: str, rows: Iterable[str]) -> str:
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    table = f'<table class="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f"<section><h2>{title}</h2>{table}</section>"
