"""Who may query a server. A model reveals what its users did, so the default is loopback only."""

import hmac
import ipaddress
import os

from recbole_rgcf.errors import SettingsError

API_KEY_VARIABLE = "RGCF_API_KEY"


def get_api_key() -> bytes:
    """Return the key that requests must carry; it is empty if none is set."""
    return os.fsencode(os.environ.get(API_KEY_VARIABLE, "").strip())


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def validate_host(host: str) -> None:
    """Raise SettingsError if listening on `host` would expose a server that has no key."""
    if not is_loopback(host) and not get_api_key():
        raise SettingsError(
            f"--host={host} is not a loopback address, so the environment variable "
            f"{API_KEY_VARIABLE} must hold a key: a model reveals what its users did."
        )


def has_valid_key(authorization: bytes, api_key: bytes) -> bool:
    """Return whether the `authorization` header is "Bearer `api_key`", in constant time."""
    scheme, _, token = authorization.partition(b" ")
    return hmac.compare_digest(token.strip(), api_key) and scheme.lower() == b"bearer"


def has_loopback_host(host_header: bytes) -> bool:
    """A web page can point its own name at loopback, but then sends that name as `Host`."""
    text = host_header.decode("latin-1")
    return is_loopback(text[1:].partition("]")[0] if text[:1] == "[" else text.partition(":")[0])
