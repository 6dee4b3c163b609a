"""Comparing and displaying names and labels as text."""

import hashlib
import unicodedata


def normalize_name(name: object) -> str:
    """Return a key that ignores case, outer whitespace and Unicode normalization form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", str(name)).casefold()).strip()


def normalize_label(label: object) -> str:
    """Return a key that also ignores a trailing full stop."""
    return normalize_name(label).removesuffix(".")


def hash_label(label: object) -> str:
    """Return a digest that identifies a label without revealing it. 3, 3.0 and "3" share one."""
    key = normalize_label(label).removesuffix(".0")
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def escape_controls(text: str) -> str:
    """Escape what would move a terminal's cursor or reverse a whole line. Spaces and joiners stay as typed."""
    if text.isprintable():
        return text
    return "".join(char.encode("unicode_escape").decode() if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    return unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or "\u202a" <= char <= "\u202e"


def isolate_text(text: str) -> str:
    """Return `text` between Unicode's directional isolates if it has right-to-left characters."""
    if text.isascii() or text.startswith("\u2068") or not {"R", "AL"} & set(map(unicodedata.bidirectional, text)):
        return text
    return f"\u2068{text}\u2069"
