"""Saves and loads on a MinIO server on loopback, whose objects are in the session's folder."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
from obstore.store import S3Store

import shardkeep as sk
from bench.session import UnavailableError, timed
from bench.workloads import check_equal, size_in_bytes, target_for
from tests.python.cloud import servers
from tests.python.cloud.proxy import Proxy

LATENCY_MS = 30
PART_BYTES = 8 << 20
IN_FLIGHT = 16
URL = "s3://bench/tree"


@contextmanager
def _bucket(session):
    """Starts the server with an empty bucket, and gives the settings that reach it and a store."""
    minio = servers.find_minio()
    if not minio:
        raise UnavailableError("needs MinIO")
    folder = session.new_path()
    (folder / "data" / "bench").mkdir(parents=True)
    with servers.Documents() as metadata_service:
        environment = servers.isolated_environment(metadata_service.address)
        with servers.s3_server(folder, minio, environment) as address:
            keys = {"access_key_id": servers.ACCESS_KEY, "secret_access_key": servers.SECRET_KEY}
            config = keys | {"endpoint": f"http://{address}"}
            with mock.patch.dict(os.environ, environment, clear=True):
                http = {"allow_http": True, "timeout": "10m"}
                yield config, S3Store("bench", config=config, client_options=http)
    shutil.rmtree(folder)


def _savers(session, config, store):
    tree = session.tree("large")
    data = np.random.default_rng(0).bytes(size_in_bytes(tree))
    return {
        "shardkeep": lambda: sk.save(URL, tree, storage_options=config),
        "obstore": lambda: store.put("raw", data, chunk_size=PART_BYTES, max_concurrency=IN_FLIGHT),
    }


def save(session, names):
    with _bucket(session) as (config, store):
        savers = _savers(session, config, store)
        sk.save(f"{URL}-warm-up", {"step": 0}, storage_options=config)

        def measure(name, _):
            store.delete([each["path"] for each in store.list().collect()])
            os.sync()
            return timed(savers[name])[0]

        return session.repeat(names, measure)


def load(session, names):
    tree = session.tree("large")
    target, starts = target_for(tree, "x"), range(0, size_in_bytes(tree), PART_BYTES)
    with _bucket(session) as (config, store), ThreadPoolExecutor(IN_FLIGHT) as pool:
        for name in names:
            _savers(session, config, store)[name]()
        os.sync()

        def get_part(start):
            return store.get_range("raw", start=start, length=PART_BYTES)

        loaders = {
            "shardkeep": lambda: sk.load(URL, target, storage_options=config),
            "obstore": lambda: list(pool.map(get_part, starts)),
        }

        def measure(name, first):
            seconds, loaded = timed(loaders[name])
            if first and name == "shardkeep":
                check_equal(loaded, tree)
            return seconds

        return session.repeat(names, measure)


def requests(session, names, loading):
    """How many requests Many takes, through a proxy that delays each."""
    tree = session.tree("many")
    with _bucket(session) as (config, _), Proxy(config["endpoint"].partition("://")[2]) as proxy:
        proxy.latency = LATENCY_MS / 1000
        options = config | {"endpoint": proxy.url}
        sk.save(URL, tree, storage_options=options)
        if loading:
            proxy.log.clear()
            check_equal(sk.load(URL, target_for(tree, "x"), storage_options=options), tree)
        return {name: [len(proxy.log)] for name in names}
