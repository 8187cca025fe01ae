"""Checking that a request to an HTTP tool comes from Everturn."""

import hashlib
import time
from typing import Any

import httpx

from ._errors import InvalidSignature, Unavailable
from ._settings import find_project, find_url, is_local, segment

try:
    import jwt
except ImportError as error:
    raise ImportError(
        "Checking signatures needs more packages: pip install 'everturn[signatures]'"
    ) from error

KEYS_SECONDS = 300
# A request that names an unknown key has the keys fetched again, but no more often than this.
REFETCH_SECONDS = 5
CLOCK_SKEW_SECONDS = 30

_keys: dict[str, tuple[float, dict[str, Any]]] = {}


def verify_signature(
    signature: str | None, body: bytes, audience: str, *, url: str | None = None, project: str | None = None
) -> dict[str, Any]:
    """Returns the claims of a request's `Everturn-Signature` header, or raises `InvalidSignature`.

    `body` is the request's body as it arrived, and `audience` is the tool's URL as it was declared. It needs no token.
    Every few minutes it blocks to fetch the project's public key, and raises `Unavailable` if it cannot.
    """
    if not signature:
        raise InvalidSignature("The request has no Everturn-Signature header.")
    project = find_project(project)
    try:
        key = _key(
            f"{find_url(url)}/jwks/{segment(project)}", jwt.get_unverified_header(signature).get("kid", "")
        )
        claims: dict[str, Any] = jwt.decode(
            signature,
            key,
            algorithms=["EdDSA"],
            audience=audience,
            issuer="everturn",
            leeway=CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "body_sha256", "project"]},
        )
    except jwt.InvalidTokenError as error:
        raise InvalidSignature(f"The signature is not valid: {error}") from error
    if claims["project"] != project:
        raise InvalidSignature("The signature is another project's.")
    if claims["body_sha256"] != hashlib.sha256(body).hexdigest():
        raise InvalidSignature("The body is not the one that was signed.")
    return claims


def _key(address: str, id: str) -> Any:
    fetched_at, keys = _keys.get(address, (0.0, {}))
    if not keys or time.monotonic() - fetched_at > (KEYS_SECONDS if id in keys else REFETCH_SECONDS):
        try:
            listed = httpx.get(address, trust_env=not is_local(address)).raise_for_status().json()["keys"]
        except (httpx.HTTPError, ValueError) as error:
            raise Unavailable(f"The signing key cannot be fetched from {address}: {error}") from error
        keys = {key["kid"]: jwt.PyJWK(key).key for key in listed}
        _keys[address] = (time.monotonic(), keys)
    if id not in keys:
        raise InvalidSignature("The request was not signed with this project's key.")
    return keys[id]
