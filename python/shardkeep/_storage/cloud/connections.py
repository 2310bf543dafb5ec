"""Plain HTTP for the requests that obstore has no call for, with the same options as obstore's.

A body is written to the socket from the caller's memory, without the GIL.
"""

import functools
import ssl
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import requests.utils
import urllib3

from shardkeep._storage.cloud.options import Options, is_true

if TYPE_CHECKING:
    from typing_extensions import Buffer


class StatusError(Exception):
    """An answer that is not a success."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str]) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status
        self.text = text
        self.headers = headers


@functools.lru_cache(maxsize=8)
def _tls_context(certificates: str, verify: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
    context.load_default_certs()
    # Some builds of Python look for the system's certificates in the wrong place.
    context.load_verify_locations(
        requests.utils.DEFAULT_CA_BUNDLE_PATH, cadata=certificates or None
    )
    return context


class Connections:
    """Thread-safe. It keeps as many connections open as there may be requests in flight."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._pools: dict[str, urllib3.PoolManager] = {}

    def send(self, method: str, url: str, headers: Mapping[str, str], body: "Buffer | None") -> Any:
        """Tries once, and gives urllib3's answer or raises `StatusError`."""
        origin = "{}://{}".format(*urlsplit(url))
        pool = self._pools.get(origin) or self._pools.setdefault(origin, self._new_pool(origin))
        if agent := self._options.http.get("user_agent"):
            headers = {**headers, "User-Agent": agent}
        content: Any = body
        # urllib3 applies the first timeout to the sending of a body too.
        timeout = urllib3.Timeout(connect=self._options.timeout, read=self._options.timeout)
        answer = pool.urlopen(
            method, url, False, body=content, headers=headers, retries=False, timeout=timeout
        )
        if not 200 <= answer.status < 300:
            raise StatusError(answer.status, answer.data.decode(errors="replace"), answer.headers)
        return answer

    def _new_pool(self, origin: str) -> urllib3.PoolManager:
        http, proxy = self._options.http, self._proxy_for(origin)
        settings: dict[str, Any] = {"maxsize": self._options.transfers.concurrency}
        verify = not is_true(http.get("allow_invalid_certificates"))
        certificates = "\n".join(
            filter(None, map(http.get, ("root_certificate", "proxy_ca_certificate")))
        )
        if origin.startswith("https:") or proxy.startswith("https:"):
            settings["ssl_context"] = _tls_context(certificates, verify)
            settings["cert_reqs"] = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
        if not proxy:
            return urllib3.PoolManager(**settings)
        if proxy.startswith("https:"):
            settings["proxy_ssl_context"] = settings["ssl_context"]
        if login := urlsplit(proxy).netloc.rpartition("@")[0]:
            settings["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=unquote(login))
        return urllib3.ProxyManager(proxy, **settings)

    def _proxy_for(self, origin: str) -> str:
        http = self._options.http
        if proxy := http.get("proxy_url"):
            excluded = http.get("proxy_excludes")
            if excluded and requests.utils.should_bypass_proxies(origin, excluded):
                return ""
        else:
            proxy = requests.utils.select_proxy(origin, requests.utils.get_environ_proxies(origin))
        return str(requests.utils.prepend_scheme_if_needed(proxy, "http")) if proxy else ""
