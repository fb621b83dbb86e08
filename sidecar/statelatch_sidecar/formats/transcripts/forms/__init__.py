"""One module for each family of message forms.

Each has a `read_part`, which translates one part of a message and returns None for a part of
another family. An empty list stands for a known part that does not matter, such as an image.
"""

from typing import Any

from statelatch_sidecar.formats.transcripts.forms import (
    anthropic,
    bedrock,
    gemini,
    langchain,
    openai,
    opentelemetry,
    pydantic_ai,
    vercel,
)
from statelatch_sidecar.formats.transcripts.parts import Part

_FORMS = (pydantic_ai, openai, anthropic, gemini, bedrock, vercel, opentelemetry, langchain)


def as_chat(message: Any) -> Any:
    """Return a framework's own message in the form of a chat's, which has a `role`."""
    return pydantic_ai.as_chat(langchain.as_chat(message))


def read_part(part: Any) -> list[Part] | None:
    """Translate a part of any form. None if no form knows it."""
    if isinstance(part, dict):
        for form in _FORMS:
            found: list[Part] | None = form.read_part(part)
            if found is not None:
                return found
    return None
