"""Buckets on loopback. The library reaches each through a proxy, and tests reach it directly."""

import itertools
import os
import pathlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import botocore.session
import pytest

from . import servers
from .fake_gcs import Blob, FakeGcs
from .proxy import Proxy

_NUMBERS = itertools.count()


class Bucket:
    def __init__(self, scheme, proxy):
        self.name = f"bucket{next(_NUMBERS)}"
        self.url = f"{scheme}://{self.name}"
        self.proxy = proxy

    def __truediv__(self, path):
        return f"{self.url}/{path}"

    def put_all(self, objects):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.put, objects, objects.values()))

    def upload(self, folder, prefix):
        files = (path for path in pathlib.Path(folder).rglob("*") if path.is_file())
        self.put_all({f"{prefix}/{path.relative_to(folder)}": path.read_bytes() for path in files})

    def download(self, prefix, folder):
        for key in self.names(f"{prefix}/"):
            path = folder / key.removeprefix(f"{prefix}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.get(key))


class S3Bucket(Bucket):
    def __init__(self, client, proxy):
        super().__init__("s3", proxy)
        self.client = client
        client.create_bucket(Bucket=self.name)
        self.environment = {
            "AWS_ENDPOINT_URL": proxy.url,
            "AWS_ACCESS_KEY_ID": servers.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": servers.SECRET_KEY,
        }

    def names(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=self.name, Prefix=prefix).search("Contents[].Key")
        return sorted(filter(None, found))

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def uploads(self):
        """The keys of the multipart uploads that are neither complete nor aborted."""
        # MinIO lists them only by their whole keys.
        begun = {
            line.split("/", 2)[2].split("?")[0] for line in self.proxy.lines(r"^POST.*uploads")
        }
        lister = self.client.list_multipart_uploads
        return [key for key in begun if lister(Bucket=self.name, Prefix=key).get("Uploads")]


class GcsBucket(Bucket):
    def __init__(self, server, proxy):
        super().__init__("gs", proxy)
        self.server = server
        self._blobs = server.buckets[self.name] = {}
        self.environment = {
            "STORAGE_EMULATOR_HOST": proxy.address,
            "GOOGLE_BEARER_TOKEN": servers.GCS_TOKEN,
        }

    def names(self, prefix=""):
        return sorted(key for key in self._blobs.copy() if key.startswith(prefix))

    def get(self, key):
        return self._blobs[key].data

    def put(self, key, data):
        self._blobs[key] = Blob(data)

    def delete(self, key):
        del self._blobs[key]

    def uploads(self):
        return [key for _, key, _ in self.server.uploads.values()]


@pytest.fixture(autouse=True)
def metadata_service():
    """Takes the place of every cloud's. A test that expects it to be asked gives it pages."""
    with servers.Documents() as service:
        environment = servers.isolated_environment(service.address)
        with mock.patch.dict(os.environ, environment, clear=True):
            yield service
    assert service.pages or not service.asked


@pytest.fixture(scope="package")
def s3_service(tmp_path_factory):
    """The address of the server, a client of it, and whether it is MinIO."""
    minio = servers.find_minio()
    if not minio and os.environ.get("CI"):
        pytest.fail("CI needs MinIO: put micromamba on the PATH and run `make setup`")
    with servers.Documents() as service:
        environment = servers.isolated_environment(service.address)
        with servers.s3_server(tmp_path_factory.mktemp("s3"), minio, environment) as address:
            with mock.patch.dict(os.environ, environment, clear=True):
                client = botocore.session.Session().create_client(
                    "s3",
                    endpoint_url=f"http://{address}",
                    aws_access_key_id=servers.ACCESS_KEY,
                    aws_secret_access_key=servers.SECRET_KEY,
                )
            yield address, client, minio is not None


@pytest.fixture
def s3(s3_service, metadata_service):
    address, client, _ = s3_service
    with Proxy(address) as proxy:
        bucket = S3Bucket(client, proxy)
        os.environ.update(bucket.environment)
        yield bucket


@pytest.fixture
def minio(s3, s3_service):
    """For what moto's server does not enforce."""
    if not s3_service[2]:
        pytest.skip("needs MinIO")
    return s3


@pytest.fixture
def gcs(metadata_service):
    with FakeGcs() as server, Proxy(server.address) as proxy:
        bucket = GcsBucket(server, proxy)
        os.environ.update(bucket.environment)
        yield bucket


@pytest.fixture(params=["s3", "gcs"])
def bucket(request):
    return request.getfixturevalue(request.param)
