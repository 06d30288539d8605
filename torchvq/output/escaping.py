"""Users' text stays text, wherever we write it."""

import unicodedata

_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def for_terminal(text: object) -> str:
    """Control characters, and bytes that are not text, are shown as escapes."""
    unsafe = ("Cc", "Cs", "Zl", "Zp")
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in unsafe or c in _REORDERING else c for c in str(text))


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
