"""Numbers and values as text for a person."""

import json


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if minutes else f"{seconds} s"


def literal(value: object) -> str:
    """Return a value as readable JSON. The caller must still escape it for a terminal or a page."""
    return json.dumps(value, ensure_ascii=False)
