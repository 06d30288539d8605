"""Users' text stays text, wherever we write it."""

import unicodedata

_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_UNSAFE_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")  # Controls, surrogates, and line and paragraph separators.


def for_terminal(text: object) -> str:
    """Control characters, and bytes that are not text, are shown as escapes."""
    return "".join(map(_visible, str(text)))


def _visible(character: str) -> str:
    unsafe = unicodedata.category(character) in _UNSAFE_CATEGORIES or character in _REORDERING
    return ascii(character)[1:-1] if unsafe else character


def for_markdown(text: object) -> str:
    return "".join(f"&#{ord(c)};" if c in "\\`*_{}[]()<>#!|&~$" else c for c in for_terminal(text))


def for_plot(text: object) -> str:
    return for_terminal(text).replace("$", r"\$")


def for_spreadsheet(cell: object) -> object:
    """An apostrophe keeps text that starts like a formula from being run as one. Numbers pass unchanged."""
    if not isinstance(cell, str):
        return cell
    text = for_terminal(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
