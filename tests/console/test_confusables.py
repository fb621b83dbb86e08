"""What is shown by its code or marked, and the honest text that is not."""

import pytest

from statelatch_sidecar.console.confusables import passes_for_latin, visible


@pytest.mark.parametrize(
    "code", ["0", "d", "200b", "200d", "202e", "3164", "fe0f", "e0041", "e0101"]
)
def test_a_character_that_is_drawn_as_nothing_is_shown_by_its_code(code):
    assert visible(f"a{chr(int(code, 16))}b") == f"a\\u{{{code}}}b"


def test_joiners_cannot_pile_up_behind_a_letter():
    assert visible("é" + "\u200d" * 3) == "é\u200d\u200d\\u{200d}"


@pytest.mark.parametrize(
    "text",
    [
        "a\n\tb",
        "café\u00a0!",
        "\u0645\u06cc\u200c\u0631",
        "\u2764\ufe0f\u200d\U0001f525",
        "дом 5, Main",
        "\u0441 другом",
    ],
)
def test_honest_text_is_left_alone(text):
    assert visible(text) == text and not passes_for_latin(text)


@pytest.mark.parametrize(
    "text", ["p\u0430y", "to \u0430\u0440\u0440.example", "\u039fK", "\u0410\u0412-1"]
)
def test_a_word_that_only_looks_latin_is_marked(text):
    assert passes_for_latin(text)
