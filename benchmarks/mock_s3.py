"""A mock of S3 on this machine's loopback address, which can be told to refuse requests."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_ERRORS = {403: "AccessDenied", 501: "NotImplemented", 503: "ServiceUnavailable"}


class MockS3:
    """It has one bucket, "bucket". `refuse(request)` gives a status to fail with, or None."""

    def __init__(self) -> None:
        from moto.server import create_backend_app

        self._moto, self._lock = create_backend_app("s3"), threading.Lock()
        self.refuse: Callable[[Any], int | None] = lambda request: None
        self.options: dict[str, Any] = {"key": "dummy-key", "secret": "dummy-secret"}

    def __call__(self, environment: dict[str, Any], start: Any) -> Any:
        from werkzeug import Request, Response

        request = Request(environment, populate_request=False)
        with self._lock:  # S3 checks a condition and writes in one step, but moto in two
            if status := self.refuse(request):
                request.get_data()
                code = _ERRORS[status]
                body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
                return Response(body, status)(environment, start)
            return self._moto(environment, start)

    @property
    def files(self) -> Any:
        import s3fs

        return s3fs.S3FileSystem(**self.options, use_listings_cache=False)


@contextmanager
def mock_s3() -> Iterator[MockS3]:
    from unittest.mock import patch

    from moto.s3.models import s3_backends
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    mock = MockS3()
    server = make_server("127.0.0.1", 0, mock, threaded=True)
    mock.options["endpoint_url"] = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    url = mock.options["endpoint_url"]  # even a call that loses its options stays on this machine
    with patch.dict("os.environ", AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL=url):
        try:
            mock.files.mkdir("bucket")
            yield mock
        finally:
            server.shutdown()
            s3_backends.reset()  # moto keeps its buckets for the whole process
            server.server_close()
