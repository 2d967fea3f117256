"""Credentials in URLs: separate them from the address, and keep them out of messages."""

import re
from urllib.parse import quote, unquote

_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(:[0-9]*)?")
_REDACTED = "***"


def split_credentials(url: str) -> tuple[str, str]:
    """Separate the ``user:password`` part from a URL.

    The password may contain ``@``, ``/``, ``?`` and ``#`` without percent-encoding, as users type it.

    Parameters
    ----------
    url : str
        A URL, or any other text, which is returned unchanged.

    Returns
    -------
    address : str
        The URL without credentials.
    credentials : str
        ``user:password`` as typed, or an empty string.

    Examples
    --------
    >>> split_credentials("https://me:se/cr@t@host:8443/a.fa")
    ('https://host:8443/a.fa', 'me:se/cr@t')
    """
    scheme, separator, remainder = url.partition("://")
    authority = re.split(r"[/?#]", remainder, maxsplit=1)[0]
    if "@" in authority:
        end = authority.rindex("@")
    elif not _HOST_AND_PORT.fullmatch(authority) and "@" in remainder:
        end = remainder.rindex("@")
    else:
        return url, ""
    return scheme + separator + remainder[end + 1 :], remainder[:end]


def remove_secrets(text: str, url: str) -> str:
    """Replace the password and the query string of ``url`` wherever ``text`` repeats them.

    Parameters
    ----------
    text : str
        A message from a library that was given ``url``.
    url : str
        The URL.

    Returns
    -------
    str
    """
    if "://" not in url:
        return text
    address, credentials = split_credentials(url)
    password = credentials.partition(":")[2]
    for secret in (credentials, password, unquote(password), quote(password), address.partition("?")[2]):
        if secret:
            text = text.replace(secret, _REDACTED)
    return text
