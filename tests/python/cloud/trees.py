"""What the bucket tests save."""

import shardkeep as sk
from support.helpers import random_array

MIB = 1 << 20
# Few retries and short pauses, so that faults take no time.
QUICK = {"retries": 3, "retry_pause": 0.002}


def small(seed=0):
    return {"seed": seed, "w": random_array(seed, (64, 32))}


def large(seed=0, mib=20):
    """Enough for a multipart upload."""
    return {f"w{i}": random_array([seed, i], (MIB,), "int32") for i in range(mib // 4)}


def manager(bucket, **options):
    return sk.Manager(bucket / "run", on_preemption="off", **{"storage_options": QUICK} | options)


def fill(bucket, steps, **options):
    with manager(bucket, **options) as run:
        for step in steps:
            run.save(step, small(step))
