"""MinIO behind s3fs and rclone, which rename a folder object by object and have no links."""

import os

import pytest

import shardkeep as sk
from support import mounts
from support.helpers import names_in

from . import servers


@pytest.fixture(params=["s3fs", "rclone"])
def folder(request, minio, s3_service, tmp_path):
    """Both get fixed keys, so neither looks for a metadata service."""
    url, mount = f"http://{s3_service[0]}", tmp_path / "mount"
    os.environ["HOME"] = str(tmp_path)
    if request.param == "s3fs":
        keys = tmp_path / "keys"
        keys.write_text(f"{servers.ACCESS_KEY}:{servers.SECRET_KEY}\n")
        keys.chmod(0o600)
        options = f"url={url},use_path_request_style,passwd_file={keys}"
        command = ["s3fs", minio.name, mount, "-f", "-o", options]
    else:
        # With no cache of its own, it takes only writes in order.
        command = ["rclone", "mount", f":s3:{minio.name}", mount, "--s3-provider=Minio"]
        command += [f"--s3-endpoint={url}", f"--s3-access-key-id={servers.ACCESS_KEY}"]
        command += [f"--s3-secret-access-key={servers.SECRET_KEY}", "--vfs-cache-mode=off"]
    with mounts.mounted(mount, *command):
        yield mount


def test_everything_works_on_a_mounted_bucket(folder):
    for work in mounts.WORK:
        work(folder)


def test_a_checkpoint_is_written_under_its_name_and_is_whole_in_the_bucket(folder, minio):
    pending = sk.save_async(folder / "run/0", mounts.tree(0))
    assert names_in(folder / "run") == ["0"]
    pending.wait()
    assert sk.verify(minio / "run").state == "healthy"
