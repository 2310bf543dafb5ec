"""Amazon S3 and Google Cloud Storage. Only this package imports the `cloud` extra.

obstore signs and sends most requests. Those that it has no call for, the parts of an upload above
all, go through `connections`. The vendors' own libraries find the credentials, because obstore
knows neither AWS profiles nor Google's federated identities.
"""

from collections.abc import Mapping
from typing import Any

from shardkeep import _core
from shardkeep._storage.cloud.client import BucketClient
from shardkeep._storage.cloud.gcs import Gcs
from shardkeep._storage.cloud.options import Options
from shardkeep._storage.cloud.s3 import S3
from shardkeep._storage.object_client import MultipartClient


def open_bucket(url: _core.BucketUrl, storage_options: Mapping[str, Any]) -> _core.Location:
    """Checks the options, and sends nothing."""
    options = Options(storage_options)
    service = (S3 if url.scheme == "s3" else Gcs)(url.bucket, options)
    client: MultipartClient = BucketClient(service)
    return _core.open_bucket(url, client, options.policy, options.transfers)
