"""HTTP downloads that are checked for completeness and followed through all their pages."""

import io
import re
from collections.abc import Iterator
from http.client import HTTPResponse, IncompleteRead
from urllib import request
from urllib.parse import unquote, urljoin, urlsplit

from foldline.formats.io.urls import split_credentials

TIMEOUT_SECONDS = 60

_LINK = re.compile(r"<([^>]*)>([^<]*)")
_NEXT_RELATION = re.compile(r';\s*rel\s*=\s*(next\b|"([^"]*\s)?next(\s[^"]*)?")', re.IGNORECASE)
_CONTENT_RANGE = re.compile(r"bytes 0-([0-9]+)/([0-9]+)")


class _ResponseBody(io.BufferedIOBase):
    """The body of a response. Unlike ``HTTPResponse``, it raises an error if the connection closes early."""

    def __init__(self, response: HTTPResponse) -> None:
        self._response = response

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        try:
            data = self._response.read(None if size == -1 else size)
        except IncompleteRead:
            raise OSError("the download is truncated: the connection closed before the last chunk") from None
        missing_bytes = getattr(self._response, "length", None)
        if missing_bytes and size and len(data) < size:
            raise OSError(f"the download is truncated: the last {missing_bytes:,} bytes did not arrive")
        return data


def iter_pages(url: str) -> Iterator[io.BufferedIOBase]:
    """Open a URL, and then each page that a ``Link: <...>; rel="next"`` header names.

    A user and password in the URL are sent as HTTP basic authentication, to that host and port only.

    Parameters
    ----------
    url : str
        An ``http`` or ``https`` URL.

    Yields
    ------
    file-like
        Each page's body, which is closed when the next is requested.
    """
    address, credentials = split_credentials(url)
    opener = _build_opener(address, credentials)
    visited = set()
    while address:
        if address in visited:
            raise OSError("the server's links to the next page form a cycle")
        visited.add(address)
        with opener.open(address, timeout=TIMEOUT_SECONDS) as response:
            _check_status(response)
            yield _ResponseBody(response)
            address = _get_next_page(response)


class _RedirectHandler(request.HTTPRedirectHandler):
    """Keeps the credentials that a redirect repeats away from the name resolver."""

    def redirect_request(self, req, fp, code, msg, headers, newurl):  # type: ignore[no-untyped-def]
        return super().redirect_request(req, fp, code, msg, headers, split_credentials(newurl)[0])


class _OriginAuthenticator(request.BaseHandler):
    """Adds basic authentication to the requests for one scheme, host and port."""

    def __init__(self, address: str, credentials: str) -> None:
        from base64 import b64encode

        user, _, password = credentials.partition(":")
        self._origin = urlsplit(address)[:2]
        self._token = b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()

    def http_request(self, outgoing: request.Request) -> request.Request:
        if urlsplit(outgoing.full_url)[:2] == self._origin:
            outgoing.add_unredirected_header("Authorization", f"Basic {self._token}")
        return outgoing

    https_request = http_request


def _build_opener(address: str, credentials: str) -> request.OpenerDirector:
    opener = request.build_opener(_RedirectHandler)
    if credentials:
        opener.add_handler(_OriginAuthenticator(address, credentials))
    return opener


def _check_status(response: HTTPResponse) -> None:
    """Reject a successful status whose body is not the complete resource."""
    if response.status == 202:
        raise OSError("the server has not finished preparing it (HTTP status 202)")
    if response.status == 206:
        byte_range = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if not byte_range or int(byte_range[1]) + 1 != int(byte_range[2]):
            raise OSError("the download is truncated: the server sent only a part (HTTP status 206)")


def _get_next_page(response: HTTPResponse) -> str:
    """Return the URL of the next page, or an empty string after the last."""
    for target, parameters in _LINK.findall(",".join(response.headers.get_all("Link", []))):
        if _NEXT_RELATION.search(parameters):
            address = split_credentials(urljoin(response.url, target))[0]
            if urlsplit(address).scheme not in ("http", "https"):
                raise OSError("the server's link to the next page is not an HTTP URL")
            return address
    return ""
