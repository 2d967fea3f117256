"""Authentication, and protection against cross-site requests."""

import base64
import ipaddress
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from foldline.schemas.errors import InputError

MIN_TOKEN_LENGTH = 12


class Rejection(NamedTuple):
    """The response to a request that is not allowed."""

    status_code: int
    detail: str


@dataclass(frozen=True)
class AccessPolicy:
    """Which requests a server accepts."""

    token: str | None = field(default=None, repr=False)
    is_loopback: bool = True
    allowed_hosts: Sequence[str] = ()

    @classmethod
    def create_for_host(cls, host: str, token: str | None, allowed_hosts: Sequence[str] = ()) -> Self:
        """Return the policy of a server. One that other machines can reach must have a token.

        Parameters
        ----------
        host
            The address on which it listens.
        token
            The secret that every request must present, if any.
        allowed_hosts
            The public names of reverse proxies in front of it.
        """
        hint = "create one with `export FOLDLINE_TOKEN=$(openssl rand -hex 16)`"
        if not token and (allowed_hosts or not _is_loopback(host)):
            raise InputError(f"serving on {', '.join(allowed_hosts) or host!r} needs a token", hint=hint)
        if token and len(token) < MIN_TOKEN_LENGTH:
            raise InputError(f"the token has fewer than {MIN_TOKEN_LENGTH} characters, and could be guessed", hint=hint)
        return cls(token or None, _is_loopback(host), [name.lower() for name in allowed_hosts])

    def check_headers(self, headers: Mapping[str, str]) -> Rejection | None:
        """Return the rejection of a request with these ``headers``, or None if it is allowed.

        A page on another site can make a browser call a loopback server: directly, which shows in ``Origin``, or by
        DNS rebinding, which shows in ``Host``.
        """
        host = headers.get("host", "").lower()
        host_name = _parse_host_name(f"//{host}")
        if self.is_loopback and not _is_loopback(host_name) and host_name not in self.allowed_hosts:
            return Rejection(403, "this server does not answer to that host name; see --allow-host")
        origin = headers.get("origin")
        is_cross_origin = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        if is_cross_origin and _parse_host_name(origin or "") not in self.allowed_hosts:
            return Rejection(403, "requests from other sites are refused")
        presented_token = _parse_authorization(headers.get("authorization", ""))
        if self.token and not secrets.compare_digest(presented_token, self.token.encode()):
            detail = "give the server's token: as `Authorization: Bearer TOKEN`, or as the password in a browser"
            return Rejection(401, detail)
        return None


def _parse_host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_loopback(host_name: str) -> bool:
    try:
        return ipaddress.ip_address(host_name).is_loopback
    except ValueError:
        return host_name == "localhost"


def _parse_authorization(header: str) -> bytes:
    """The bearer token or the password of basic authentication; empty if the header has neither."""
    scheme, _, value = header.partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    except ValueError:
        return b""
