"""Servers on loopback, and the settings that keep every cloud library there."""

import contextlib
import http.client
import http.server
import os
import pathlib
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-0f3a9c71"
GCS_TOKEN = "test-token-5be20d44"
# Below this name MinIO takes the bucket from the host. It is reached through a proxy.
VIRTUAL_HOST = "s3.localhost"
CLOUD_PREFIXES = ("AWS_", "BOTO_", "CLOUDSDK_", "GCE_", "GOOGLE_", "STORAGE_EMULATOR_")


def isolated_environment(metadata_address):
    """`os.environ` with no real credentials, and no way to a real cloud or its metadata service.

    obstore ignores AWS_EC2_METADATA_DISABLED, and each library has its own name for the address.
    google-auth reads its variables once, on import.
    """
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(CLOUD_PREFIXES) and not name.lower().endswith("_proxy")
    }
    return kept | {
        # The tests count requests and parts, whatever the size of this machine.
        "SHARDKEEP_BUCKET_CONCURRENCY": "16",
        "SHARDKEEP_BUCKET_PART_SIZE": str(33 << 18),
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "CLOUDSDK_CONFIG": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{metadata_address}",
        "AWS_METADATA_ENDPOINT": f"http://{metadata_address}",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": metadata_address,
        "GCE_METADATA_IP": metadata_address,
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        # A request for a real service, which can only be a bug, ends here too.
        "HTTPS_PROXY": f"http://{metadata_address}",
    }


class Handler(http.server.BaseHTTPRequestHandler):
    """Passes requests of every method to the server's `answer`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        if len(self.body) == size:
            self.server.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = serve  # noqa: N815

    def reply(self, status, body=b"", headers=None):
        headers = {"Content-Length": len(body)} | (headers or {})
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status, code, message="", headers=None):
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        self.reply(status, body.encode(), headers)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Serves from a thread of this process while it is entered."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Documents(Server):
    """Stands in for metadata and token services: serves `pages` by path, and notes each request."""

    def __init__(self):
        super().__init__()
        self.pages = {}
        self.asked = []

    def answer(self, request):
        path = request.path.partition("?")[0]
        self.asked.append(path)
        page = self.pages.get(path, "")
        kind = "application/json" if page.startswith("{") else "text/plain"
        headers = {"Metadata-Flavor": "Google", "Content-Type": kind}
        request.reply(200 if path in self.pages else 404, page.encode(), headers)


def find_minio():
    return shutil.which("minio", path=pathlib.Path(sys.prefix, "minio", "bin"))


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def s3_server(folder, minio, environment, authority=None, address=None):
    """Runs the program `minio`, or moto's server if that is None, and gives its address.

    MinIO speaks TLS if `folder / "certs"` has a certificate, which `authority` has then signed.
    """
    address = address or free_address()
    host, port = address.split(":")
    command = [sys.executable, "-m", "moto.server", "--host", host, "--port", port]
    if minio:
        command = [minio, "server", "--quiet", "--address", address, folder / "data"]
        command += ["--certs-dir", folder / "certs"]
    settings = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_DOMAIN": VIRTUAL_HOST,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_API_REQUESTS_MAX": "256",
    }
    log = folder / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, env=environment | settings, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while not _is_ready(address, "/minio/health/cluster" if minio else "/", authority):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the S3 server did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield address
    finally:
        server.kill()
        server.wait()


def _is_ready(address, path, authority):
    connection = http.client.HTTPConnection(address, timeout=5)
    if authority:
        context = ssl.create_default_context(cafile=authority)
        connection = http.client.HTTPSConnection(address, timeout=5, context=context)
    with contextlib.closing(connection):
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except OSError:
            return False
