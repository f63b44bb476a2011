"""Redaction of MLflow passwords and tokens from messages and logs."""

import os
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

_URI_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
_SECRET_VARIABLES = ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")
_SECRET_KEY_PATTERN = re.compile("pass|pwd|token|secret|key|sig|auth|cred|code|jwt", re.IGNORECASE)
_MIN_LENGTH_TO_REDACT_ANYWHERE = 4
_MIN_TOKEN_LENGTH = 16  # a value of this length is treated as a token, whatever its key
_PLACEHOLDER_PASSWORDS = ("x", "x-oauth-basic")  # by convention, the user name is then a token


def redact_secrets(text: str) -> str:
    """Replace each secret of MLflow's environment variables in `text` with `***`, whether URL-encoded or not."""
    secrets = [secret for name in _URI_VARIABLES for secret in _iter_uri_secrets(os.environ.get(name, ""))]
    secrets += [os.environ.get(name, "").strip() for name in _SECRET_VARIABLES]
    variants = {
        variant
        for secret in filter(None, secrets)
        for decoded in (secret, unquote(secret), unquote_plus(secret))
        for variant in (decoded, quote(decoded, safe=""), quote_plus(decoded))
    }
    for variant in sorted(variants, key=len, reverse=True):
        if len(variant) >= _MIN_LENGTH_TO_REDACT_ANYWHERE:
            text = text.replace(variant, "***")
        else:  # only between URI delimiters, because a short secret also occurs in ordinary words
            text = re.sub(f"(?<=[/:=]){re.escape(variant)}(?=[@&:\\s]|$)", "***", text)
    return text


def _iter_uri_secrets(uri: str) -> Iterator[str]:
    if not uri.startswith(("sqlite:", "file:")) and (userinfo := re.search(r"//([^:/?@]*)(?::(.*))?@", uri)):
        user, password = userinfo.groups()
        yield password or user
        if len(user) >= _MIN_TOKEN_LENGTH or password in _PLACEHOLDER_PASSWORDS:
            yield user
    for key, value in re.findall(r"[?&;]([^=&;?]+)=([^&#]+)", uri):
        if _SECRET_KEY_PATTERN.search(key) or len(value) >= _MIN_TOKEN_LENGTH:
            yield value
