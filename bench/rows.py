"""Every row of the table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench import (
    buckets,
    command_line,
    compression,
    disk,
    first_time,
    incremental,
    memory,
    processes,
    recovery,
    speed,
    together,
    training,
    transfers,
    weights,
)
from bench.targets import All, AtMost, Between, FacadeWithin, FasterThan, Within

OURS = ("shardkeep",)
WITH_ORBAX = (*OURS, "orbax")
ASYNCHRONOUS = (*WITH_ORBAX, "orbax-no-zstd")
LIBRARIES = (*ASYNCHRONOUS, "safetensors")
EVERYONE = (*LIBRARIES, "raw-disk")
IN_A_BUCKET = (*OURS, "obstore")
BARE_READS = ("bare-reads-huge", "bare-reads-small")
WITH_TRANSFERS = (*WITH_ORBAX, "bare-transfers")
TRANSFERRING = (*WITH_TRANSFERS, "orbax-pinned")
WITH_ALONE = (*OURS, "each-alone")
AHEAD = FasterThan("orbax", 1)


@dataclass(frozen=True)
class Row:
    title: str
    # Takes the session and the names of contenders, and returns the samples of each.
    measure: Callable
    contenders: tuple[str, ...]
    target: FasterThan | Within | All | FacadeWithin | AtMost | Between
    unit: str = "s"


ROWS = {
    "large-save": Row(
        "Large: durable save",
        partial(speed.save, workload="large"),
        EVERYONE,
        Within("raw-disk", 1.1),
    ),
    "large-save-cpu": Row(
        "Large: processor time of a save", speed.save_cpu, ASYNCHRONOUS, FasterThan("orbax", 8)
    ),
    "large-pause": Row("Large: later pauses", speed.pause, ASYNCHRONOUS, FasterThan("orbax", 2.5)),
    "first-load": Row(
        "Large: a new process's first load",
        first_time.load,
        (*LIBRARIES, *BARE_READS),
        All(Within("bare-reads-*", 1.25), FasterThan("orbax", 5), Within("safetensors", 1)),
    ),
    "first-load-again": Row(
        "Large: its second load, the first having been dropped",
        partial(first_time.load, second=True),
        (*WITH_ORBAX, "safetensors"),
        Within("safetensors", 1),
    ),
    "first-load-cold": Row(
        "Large: first load, cold cache",
        partial(first_time.load, cold=True),
        (*WITH_ORBAX, "safetensors", *BARE_READS),
        Within("bare-reads-*", 1.25),
    ),
    "first-load-orbax": Row(
        "Large: first load of what Orbax wrote",
        partial(first_time.load, writer="orbax"),
        (*WITH_ORBAX, "bare-zstd-huge", "bare-zstd-small"),
        All(Within("bare-zstd-*", 1.2), FasterThan("orbax", 1.5)),
    ),
    "first-pause": Row(
        "Large: a new process's first pause",
        first_time.pause,
        (*WITH_ORBAX, "bare-copy-huge", "bare-copy-small"),
        Within("bare-copy-*", 1.25),
    ),
    "first-pause-manager": Row(
        "Large: a manager's first pause after `resume`",
        first_time.manager_pause,
        (*OURS, "later-saves"),
        Within("later-saves", 1.25),
    ),
    "transfer-pause-first": Row(
        "Accelerators' path, Large: first pause",
        partial(first_time.pause, forced=True),
        TRANSFERRING,
        All(Within("bare-transfers", 1.5), FasterThan("orbax-pinned", 1)),
    ),
    "transfer-pause": Row(
        "Accelerators' path, Large: later pauses",
        transfers.pause,
        TRANSFERRING,
        All(Within("bare-transfers", 1.5), FasterThan("orbax-pinned", 1)),
    ),
    "transfer-load": Row(
        "Accelerators' path, Large: first load",
        partial(first_time.load, forced=True),
        WITH_TRANSFERS,
        All(Within("bare-transfers", 1.5), AHEAD),
    ),
    "transfer-compilations": Row(
        "Accelerators' path: saving and loading Large and Many",
        transfers.compilations,
        OURS,
        AtMost(0),
        "compilations",
    ),
    "transfer-memory": Row(
        "Accelerators' path: extra memory to load one 4 GiB array",
        transfers.giant_load_memory,
        OURS,
        AtMost(512),
        "MiB",
    ),
    "large-load-columns": Row(
        "Large: a later load by columns",
        partial(speed.load, workload="large", spec=(None, "x")),
        LIBRARIES,
        FasterThan("orbax", 3),
    ),
    "large-load-cold": Row(
        "Large: a later load, cold cache",
        partial(speed.load, workload="large", cache=disk.evict),
        EVERYONE,
        All(FasterThan("orbax", 3), Within("raw-disk", 1.15)),
    ),
    "many-save": Row(
        "Many: save",
        partial(speed.save, workload="many"),
        (*LIBRARIES, "jax-floor"),
        All(FasterThan("orbax", 20), Within("jax-floor", 1.5)),
    ),
    "many-load": Row(
        "Many: load",
        partial(speed.load, workload="many"),
        (*LIBRARIES, "jax-floor"),
        All(FasterThan("orbax", 20), Within("jax-floor", 1.5)),
    ),
    "processes-save": Row(
        "Large on 4 processes: save", partial(processes.measure, kind="save"), WITH_ORBAX, AHEAD
    ),
    "processes-load": Row(
        "Large on 4 processes: load, warm",
        partial(processes.measure, kind="load"),
        WITH_ORBAX,
        AHEAD,
    ),
    "giant-save": Row(
        "One 4 GiB array: save",
        partial(speed.save, workload="giant"),
        (*WITH_ORBAX, "raw-disk"),
        AHEAD,
    ),
    "giant-load": Row(
        "One 4 GiB array: load, cold",
        partial(speed.load, workload="giant", cache=disk.evict, then_forget=True),
        (*WITH_ORBAX, "raw-disk"),
        AHEAD,
    ),
    "replicated-save": Row(
        "Replicated: save",
        partial(speed.save, workload="replicated"),
        (*WITH_ORBAX, "raw-disk"),
        AHEAD,
    ),
    "replicated-load": Row(
        "Replicated: load, warm",
        partial(speed.load, workload="replicated", spec=(), then_forget=True),
        WITH_ORBAX,
        AHEAD,
    ),
    "training": Row(
        f"Slowdown of training that saves every {training.EVERY} steps",
        training.slowdown,
        ASYNCHRONOUS,
        AHEAD,
        "%",
    ),
    **{
        f"facade-{name}": Row(
            f"{title}, through `shardkeep.orbax`", measure, (*OURS, "facade"), FacadeWithin(1.15)
        )
        for name, title, measure in (
            ("large-save", "Large: durable save", partial(speed.save, workload="large")),
            ("large-pause", "Large: pause", speed.pause),
            ("large-load", "Large: load, warm cache", partial(speed.load, workload="large")),
            ("many-save", "Many: save", partial(speed.save, workload="many")),
            ("many-load", "Many: load", partial(speed.load, workload="many")),
        )
    },
    "idle-step": Row(
        "Manager: a step that saves nothing",
        speed.idle_step,
        WITH_ORBAX,
        FasterThan("orbax", 30),
        "µs",
    ),
    "incremental-time": Row(
        "Large, 1% changing: an incremental save",
        incremental.seconds,
        (*OURS, "bare-hash", "full-save"),
        Within("bare-hash", 1.2),
    ),
    "incremental-space": Row(
        "Large, 1% changing: four incremental steps",
        incremental.space_ratio,
        OURS,
        AtMost(1.2),
        "x one step's space",
    ),
    "compress-small-size": Row(
        'bf16 weights: size with `"small"`',
        partial(compression.size, compression="small"),
        WITH_ORBAX,
        Within("orbax", 0.93),
        "MiB",
    ),
    "compress-fast-size": Row(
        'bf16 weights: size with `"fast"`',
        partial(compression.size, compression="fast"),
        WITH_ORBAX,
        Within("orbax", 1),
        "MiB",
    ),
    "compress-fast-save": Row(
        'bf16 weights: durable save with `"fast"`',
        partial(compression.speed, compression="fast"),
        WITH_ORBAX,
        FasterThan("orbax", 1.5),
    ),
    "bucket-large-save": Row(
        "Large: save to a bucket", buckets.save, IN_A_BUCKET, Within("obstore", 1.25)
    ),
    "bucket-large-load": Row(
        "Large: load from a bucket", buckets.load, IN_A_BUCKET, Within("obstore", 1.25)
    ),
    "bucket-many-save": Row(
        f"Many: save to a bucket {buckets.LATENCY_MS} ms away",
        partial(buckets.requests, loading=False),
        OURS,
        AtMost(50),
        "requests",
    ),
    "bucket-many-load": Row(
        f"Many: load from a bucket {buckets.LATENCY_MS} ms away",
        partial(buckets.requests, loading=True),
        OURS,
        AtMost(50),
        "requests",
    ),
    "recovery-bucket-bytes": Row(
        "Any host lost, then a resume on 4 and on 3: arrays from the bucket",
        recovery.bucket_bytes,
        OURS,
        AtMost(0),
        "bytes",
    ),
    **{
        f"recovery-on-{count}": Row(
            f"A host lost: resuming 1 GiB on {count} processes",
            partial(recovery.sharded, processes=count),
            (*OURS, "bucket"),
            FasterThan("bucket", 7),
        )
        for count in (4, 3)
    },
    "recovery-replicated": Row(
        "A host lost: resuming 4 replicas of 256 MiB",
        recovery.replicated,
        (*OURS, "orbax-p2p", "orbax-p2p-same-ranks"),
        FasterThan("orbax-p2p", 1),
    ),
    "local-pause": Row(
        "512 MiB on 4 hosts: later pauses of a local save",
        recovery.pause,
        (*OURS, "durable-save"),
        Within("durable-save", 1.1),
    ),
    "local-space": Row(
        "512 MiB on 4 hosts: peak local space with `copies=2`",
        recovery.space,
        OURS,
        AtMost(4.2),
        "x a host's share",
    ),
    **{
        f"together-bytes-{name}": Row(
            f"Loading together {title}: bytes from the bucket",
            partial(together.bucket_bytes, **layout),
            WITH_ALONE,
            AtMost(1.05),
            "x the checkpoint",
        )
        for name, title, layout in (
            *((count, f"into {count} replicas", {"replicas": count}) for count in (2, 4, 8)),
            ("columns", "from rows to columns", {"axis": 1}),
        )
    },
    "together-load": Row(
        "Loading 4 replicas of 512 MiB together, from the bucket",
        together.from_the_bucket,
        WITH_ALONE,
        FasterThan("each-alone", 3),
    ),
    "together-memory": Row(
        "Extra memory of that load, beyond its result",
        together.extra_memory,
        WITH_ALONE,
        AtMost(128),
        "MiB",
    ),
    "together-disk": Row(
        "That load from a local disk, warm cache",
        partial(together.from_the_disk, resume=False),
        WITH_ALONE,
        Within("each-alone", 1.1),
    ),
    "together-disk-resume": Row(
        "The same by `resume`, which chooses for itself",
        partial(together.from_the_disk, resume=True),
        WITH_ALONE,
        Within("each-alone", 1.1),
    ),
    **{
        name: Row(
            f"Training with {title}: time in `save`",
            partial(training.overhead, local=local),
            OURS,
            Between(0.5, 1.5),
            "%",
        )
        for name, title, local in (
            ("overhead", "`Overhead(0.01)`", False),
            ("overhead-local", "`Overhead(0.01)` in `Local`", True),
        )
    },
    "memory-save": Row(
        "Extra memory: blocking save",
        partial(memory.of_saving, probe=memory.blocking_save),
        WITH_ORBAX,
        AtMost(128),
        "MiB",
    ),
    "memory-async": Row(
        "Extra memory: async save",
        partial(memory.of_saving, probe=memory.async_save),
        WITH_ORBAX,
        AtMost(1.05),
        "x the state",
    ),
    "memory-load": Row(
        "Extra memory: load, with its result",
        memory.of_loading,
        WITH_ORBAX,
        AtMost(1.15),
        "x the state",
    ),
    "memory-limit": Row(
        "Extra memory: async save of one huge array under `memory_limit`",
        partial(memory.of_saving, probe=memory.limited_save),
        OURS,
        AtMost(memory.MEMORY_LIMIT_MIB),
        "MiB",
    ),
    **{
        f"memory-{name}": Row(
            f"Bookkeeping of a save: 30,000 leaves, 8 deep, of {title}",
            partial(memory.of_saving, probe=partial(memory.bookkeeping, sharded=sharded)),
            OURS,
            AtMost(1),
            "KiB a shard",
        )
        for name, title, sharded in (("shards", "8 shards", True), ("leaves", "1 shard", False))
    },
    "memory-flat": Row(
        f"Memory growth over {memory.SAVES} saves",
        partial(memory.of_saving, probe=memory.growth_over_saves),
        OURS,
        AtMost(8),
        "MiB",
    ),
    "rules-import": Row(
        "Llama: import with rules, warm cache",
        weights.importing,
        tuple(weights.IMPORTS),
        All(Within("plain-load", 1.5), FasterThan("safetensors-numpy", 3)),
    ),
    "rules-memory": Row(
        "Llama: extra memory of that import, with its result",
        weights.import_memory,
        (*OURS, "safetensors-numpy"),
        AtMost(1.15),
        "x the state",
    ),
    "rules-convert": Row(
        "Llama of 4 GiB: peak memory of `convert` and `export` with rules",
        weights.convert_memory,
        OURS,
        AtMost(512),
        "MiB",
    ),
    "rules-share": Row(
        "Llama: the most that one of four processes reads",
        weights.shares_read,
        OURS,
        AtMost(1.2),
        "x its share",
    ),
    "tool-ls": Row(
        "`shardkeep ls` of 10,000 leaves, or `metadata()`",
        command_line.listing,
        WITH_ORBAX,
        FasterThan("orbax", 20),
    ),
    "tool-verify": Row(
        "Peak memory of `shardkeep verify` on Large",
        command_line.verify_memory,
        OURS,
        AtMost(256),
        "MiB",
    ),
    "tool-convert": Row(
        "Peak memory of `shardkeep convert` on Large",
        partial(command_line.writing_memory, command="convert"),
        OURS,
        AtMost(512),
        "MiB",
    ),
    "tool-average": Row(
        "Peak memory of `shardkeep average` on four of Large",
        partial(command_line.writing_memory, command="average"),
        OURS,
        AtMost(512),
        "MiB",
    ),
}
