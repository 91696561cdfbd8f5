"""Distinguishing URLs from paths, and redacting their credentials. Imports no large library."""

import re

from movseg.errors import InputError

_URL_PATTERN = re.compile(r"([a-z][a-z0-9+.-]+)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_HOST_PATTERN = re.compile(r"([\w.-]+|\[[\w:.]+\])(:\d+)?")


def get_url_scheme(text: str) -> str | None:
    """Return the scheme in lower case, or None if `text` is not a URL."""
    match = _URL_PATTERN.fullmatch(text)
    return match[1].lower() if match else None


def reject_url(value: object, required_option: str) -> None:
    """Raise `InputError` for a URL, which would otherwise be printed unredacted as a missing file."""
    if isinstance(value, str) and get_url_scheme(value):
        raise InputError(f"a URL can be read only with {required_option}", path=redact_url(value))


def redact_url(text: str) -> str:
    """Describe a URL by its scheme and host alone, since paths and queries often contain a key."""
    match = _URL_PATTERN.fullmatch(text)
    if not match:
        return text
    scheme, authority, remainder = match.groups()
    host = authority.rpartition("@")[2]
    # If a password contains an unescaped `/`, `?` or `#`, the apparent host is part of the credentials.
    is_host_certain = "@" not in remainder and _HOST_PATTERN.fullmatch(host)
    return f"{scheme.lower()} stream" + (f" from {host}" if is_host_certain else "")
