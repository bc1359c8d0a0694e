"""Tells whether a lazy array's pickle would say how to reach remote storage."""

import io
import re
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

# A URL, which may have a password or a signature, or the name of a setting that holds a secret.
_REMOTE_TEXT = re.compile(
    r"\b(?!file:|local:)[a-z][a-z0-9+]*://|^\w*(secret|password|credential|access_key|account_key)\w*$"
    r"|^(\w+_)?token$",
    re.IGNORECASE,
)
_REMOTE_MODULES = (
    *("s3fs", "gcsfs", "adlfs", "obstore", "icechunk", "boto", "aiobotocore", "azure", "google."),
    *("pyarrow._s3fs", "pyarrow._gcsfs", "pyarrow._azurefs", "pyarrow._hdfs"),
)


class _Search(cloudpickle.Pickler):  # type: ignore[misc]
    """Meets every object that a pickle would hold."""

    found = False

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, str):
            self.found |= "\n" not in value and _REMOTE_TEXT.search(value) is not None
        else:
            self.found |= _is_remote(value)
        is_numbers = isinstance(value, np.ndarray) and not value.dtype.hasobject
        return 0 if self.found or is_numbers else None


def may_hold_credentials(value: Any) -> bool:
    search = _Search(io.BytesIO())
    with suppress(TypeError):  # then the pickle itself fails, with the cause
        search.dump(value)
    return search.found


def _is_remote(value: Any) -> bool:
    kind = type(value)
    if str(kind.__module__).startswith(_REMOTE_MODULES):
        return True
    is_file_system = any(base.__name__ == "AbstractFileSystem" for base in kind.__mro__)
    return is_file_system and "file" not in value.protocol
