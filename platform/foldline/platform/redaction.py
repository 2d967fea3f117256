"""Keep secrets out of what a whole group can read: job records, logs and promotion decisions."""

import os
import re
from typing import Any

from foldline.formats.io.urls import split_credentials

REDACTED = "***"

_MIN_SECRET_LENGTH = 8
_SECRET_VARIABLE = re.compile(r"SECRET|TOKEN|PASSW|CREDENTIAL|(ACCESS|ACCOUNT|API|PRIVATE)_?KEY", re.IGNORECASE)
_URL = re.compile(r"://(?:(?!://)[^\s'\"])+")
_SECRET_PARAMETER = re.compile(
    r"([?&][\w-]{0,30}(?:sig|signature|token|key|keyid|secret|password|credential|auth)=)[^&\s'\"]+", re.IGNORECASE
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*")


def redact_secrets(value: Any) -> Any:
    """Hide URLs' passwords and tokens, private keys, and the values of variables such as ``AWS_SECRET_ACCESS_KEY``.

    Parameters
    ----------
    value : object
        Text, or nested lists and dictionaries. Other values are returned unchanged.

    Returns
    -------
    object
        A copy with each secret replaced by ``***``.

    Examples
    --------
    >>> redact_secrets({"fasta": ["ftp://me:p/w@host/a.fa", "https://host/b.fa?q=p53&token=1"]})
    {'fasta': ['ftp://***@host/a.fa', 'https://host/b.fa?q=p53&token=***']}
    """
    if isinstance(value, dict):
        return {key: redact_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_secrets(item) for item in value]
    if not isinstance(value, str):
        return value
    for name, secret in os.environ.items():
        if len(secret) >= _MIN_SECRET_LENGTH and _SECRET_VARIABLE.search(name) and not os.path.exists(secret):
            value = value.replace(secret, REDACTED)
    value = _URL.sub(_redact_credentials, value)
    value = _SECRET_PARAMETER.sub(rf"\1{REDACTED}", value)
    return _PRIVATE_KEY.sub(REDACTED, value)


def _redact_credentials(url: re.Match[str]) -> str:
    address, credentials = split_credentials(url[0])
    return address.replace("://", f"://{REDACTED}@", 1) if credentials else url[0]
