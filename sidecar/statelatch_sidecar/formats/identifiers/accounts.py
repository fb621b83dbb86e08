"""Account numbers in text: IBANs, and runs of six or more digits."""

import re
from collections.abc import Iterator

IBAN_LENGTHS = range(15, 35)

_ACCOUNT = re.compile(r"[A-Z]{2}[0-9]{2}[A-Z0-9]{4,32}|[0-9]{6,34}")
_TWO_DIGITS = re.compile(r"[0-9][^0-9]*+[0-9]")
_SPACE = re.compile(r"[^\S\n\r]|[\u00ad\u200b-\u200d\u2060\ufeff]")
_HYPHEN = re.compile(r"[\u2010-\u2013\u2212]")
# A run is all the groups that might belong to one account. Those of an IBAN can be short words.
_RUN = re.compile(
    r"""(?<![^\W_])(?>
        (?P<head>[A-Za-z]{2}[0-9]{2}[A-Za-z0-9]*+)
        (?:[ -]++(?:[A-Za-z]*+[0-9][A-Za-z0-9]*+|[A-Za-z]{1,4}\b)){0,16}
      | [A-Za-z]*+[0-9][A-Za-z0-9]*+(?:[ -]++[0-9][A-Za-z0-9]*+)*
    )""",
    re.VERBOSE,
)
_GROUP = re.compile(r"[A-Za-z0-9]++")
_DIGIT_GROUPS = re.compile(r"(?![0-9]{4}-[0-9]{2}-[0-9]{2}\b)[0-9]++(?>(?:[ -][0-9]++)*)")
_ATTACHED_BEFORE = re.compile(r"(?<=[\w./@=+-])")
_ATTACHED_AFTER = re.compile(r"[\w@]|[./-]\w")
_NUMBER_FOLLOWS = re.compile(r"[ -]++[A-Za-z]*+[0-9]")


def normalised_account(value: str) -> str | None:
    """Return an account in capitals with no spaces or hyphens, or None if the value is not one."""
    compact = re.sub(r"[ \u00a0\u2007\u2009\u202f-]", "", value)
    return compact.upper() if compact.isascii() and _ACCOUNT.fullmatch(compact.upper()) else None


def accounts_in(text: str) -> Iterator[str]:
    """Yield the normalised accounts that stand whole in a text. A date is not one."""
    if not _TWO_DIGITS.search(text):
        return
    text, position = with_plain_gaps(text), 0
    while run := _RUN.search(text, position):
        if run["head"]:
            end = _iban_end(run)
        else:
            end = run.end() if _DIGIT_GROUPS.fullmatch(run[0]) else None
        position = end or run.end()
        if not end or _ATTACHED_BEFORE.match(text, run.start()) or _ATTACHED_AFTER.match(text, end):
            continue
        if account := normalised_account(text[run.start() : end]):
            yield account


def with_plain_gaps(text: str) -> str:
    """Return a text with ASCII in place of every kind of space and hyphen. Lines stay apart."""
    return _HYPHEN.sub("-", _SPACE.sub(" ", text))


def is_iban(compact: str) -> bool:
    """Whether letters and digits have an IBAN's length and pass its mod-97 check."""
    if len(compact) not in IBAN_LENGTHS:
        return False
    return int("".join(str(int(c, 36)) for c in compact[4:] + compact[:4])) % 97 == 1


def _iban_end(run: re.Match[str]) -> int | None:
    """Return where the IBAN that starts a run ends, or None if that cannot be told.

    An amount or a word may follow the last group, so the check digits decide. An account that is
    written in one piece needs none, unless a number follows that could be its rest.
    """
    if is_iban(run["head"]):
        return run.end("head")
    compact, end, is_in_fours = "", None, True
    for group in _GROUP.finditer(run.string, run.start(), run.end()):
        compact += group[0]
        if is_iban(compact):
            end = group.end()
            if is_in_fours and len(group[0]) < 4:
                break
        is_in_fours = is_in_fours and len(group[0]) == 4
    is_one_piece = len(run["head"]) > 4 and not _NUMBER_FOLLOWS.match(run.string, run.end("head"))
    return end or (run.end("head") if is_one_piece else None)
