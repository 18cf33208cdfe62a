"""Carries docker-py's requests over connections of our own making."""

from typing import Any

import requests
import urllib3

ANY_API_VERSION = "1.41"


class Adapter(requests.adapters.HTTPAdapter):
    """Replaces docker-py's own, which opens an unguarded connection for each URL."""

    def __init__(self, connection: type[urllib3.connection.HTTPConnection]) -> None:
        super().__init__()

        class Pool(urllib3.HTTPConnectionPool):
            ConnectionCls = connection

        self._pool = Pool("localhost")

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        return self._pool

    def close(self) -> None:
        self._pool.close()
        super().close()
