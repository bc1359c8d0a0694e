"""Says what a remote store answered, in words that hold no credential."""

import errno
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_SECRET_NAME = re.compile(r"key|secret|token|passw|credential|auth|cookie|connection_string", re.I)
_SECRET_IN_URL = re.compile(r"(?<=://)([^/@\s]*:[^@\s]*|[^/\s]*)@|\?\S*")


def without_secrets(text: str, options: Mapping[str, Any]) -> str:
    for name, value in options.items():
        if isinstance(value, Mapping):
            text = without_secrets(text, value)
        elif isinstance(value, str) and value and _SECRET_NAME.search(str(name)):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", text)
    return _SECRET_IN_URL.sub("", text)


def http_status(error: BaseException | None) -> int | None:
    """The status of the answer behind an error of s3fs, or of a file system that uses aiohttp."""
    if error is None:
        return None
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", None)
    return status if isinstance(status, int) else http_status(error.__cause__)


@contextmanager
def naming_faults(place: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Only a missing file is reported as absent. The S3 client has done its retries by now."""
    try:
        yield
    except Exception as error:
        status, said = http_status(error), without_secrets(str(error), options)
        if status in (401, 403):
            raise PermissionError(
                f"Access to {place} was denied (HTTP {status}): {said.rstrip('.')}. Check the "
                "credentials, and what they permit."
            ) from None
        if status is not None and (status >= 500 or status == 429):
            raise OSError(
                errno.EBUSY,
                f"The server of {place} is unavailable or busy (HTTP {status}): "
                f"{said.rstrip('.')}. Try again later.",
            ) from None
        if said != str(error):
            kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
            raise kind(f"{type(error).__name__} at {place}: {said}") from None
        raise
