"""An HTTP proxy that records requests, delays them, and injects the faults of a real network."""

import contextlib
import dataclasses
import http.client
import re
import socket
import struct
import threading
import time
from collections.abc import Callable
from urllib.parse import unquote

from .servers import Server


@dataclasses.dataclass
class Exchange:
    line: str  # Such as "PUT /bucket/key?partNumber=1", decoded.
    received: int = 0


@dataclasses.dataclass
class Rule:
    pattern: str
    fault: Callable
    times: float
    skip: int
    hits: int = 0


class Proxy(Server):
    def __init__(self, upstream):
        super().__init__()
        self.upstream = upstream
        self.latency = 0
        self.log = []
        self.most_at_once = 0
        self._at_once = 0
        self._rules = []
        self._lock = threading.Lock()

    def inject(self, pattern, fault, times=1, skip=0):
        """Lets `fault(proxy, request)` answer the requests whose line matches `pattern`."""
        self._rules.append(Rule(pattern, fault, times, skip))
        return self._rules[-1]

    def heal(self):
        self._rules = []

    def wait_until_idle(self):
        while self._at_once:
            time.sleep(0.01)

    def lines(self, pattern=""):
        return [each.line for each in self.log if re.search(pattern, each.line)]

    def answer(self, request):
        request.exchange = Exchange(f"{request.command} {unquote(request.path)}")
        with self._lock:
            self.log.append(request.exchange)
            fault = self._fault_for(request.exchange.line)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            time.sleep(self.latency)
            fault(self, request)
        finally:
            with self._lock:
                self._at_once -= 1

    def _fault_for(self, line):
        for rule in self._rules:
            if rule.hits < rule.times and re.search(rule.pattern, line):
                rule.skip -= 1
                if rule.skip < 0:
                    rule.hits += 1
                    return rule.fault
        return passed_on

    def forward(self, request):
        """The status, body and headers of the real answer."""
        # The signature covers the Host header, so that stays as it is.
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        with contextlib.closing(http.client.HTTPConnection(self.upstream)) as connection:
            connection.request(request.command, request.path, request.body, headers)
            response = connection.getresponse()
            body = response.read()
        request.exchange.received = len(body)
        headers = {name.title(): value for name, value in response.getheaders()}
        for name in ("Connection", "Transfer-Encoding"):
            headers.pop(name, None)
        return response.status, body, headers


def passed_on(proxy, request):
    request.reply(*proxy.forward(request))


def together(count):
    """Holds requests back until `count` of them have come."""
    barrier = threading.Barrier(count, timeout=60)

    def fault(server, request):
        barrier.wait()
        passed_on(server, request)

    return fault


def refusal(status, code, message="", headers=None):
    return lambda _, request: request.refuse(status, code, message, headers)


def reset(_, request):
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.close_connection = True
    request.connection.close()


def lost_reply(proxy, request):
    """The request takes effect, but its sender cannot know."""
    proxy.forward(request)
    reset(proxy, request)


def short_body(proxy, request):
    status, body, headers = proxy.forward(request)
    request.reply(status, body[: len(body) // 2], {"Content-Length": len(body)} | headers)
    request.close_connection = True


def stall(_, request):
    """Says nothing until the client hangs up."""
    request.rfile.read(1)
    request.close_connection = True


def stalled_body(proxy, request):
    short_body(proxy, request)
    if request.exchange.received:
        stall(proxy, request)
