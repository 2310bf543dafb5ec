"""What `shardkeep.orbax` may ask of the rest of shardkeep. It imports nothing else of ours.

The facade knows Orbax's classes, options and rules. This package knows how to get the work done:

- `Processes` are those that save together, and agree on decisions.
- `Save` stores `SaveItem`s as one checkpoint.
- `read_items` reads one version of a checkpoint, and `TreeReader` reads one of its trees.
- `RunWriter` saves and deletes the steps that it is told to, and `read_only_run` lists them.
- `folders` handles whole checkpoints, and `monitoring` reports to dashboards.

The other names are the errors and the data that those take and give, and a few conversions of
values that both sides must make alike. Importing it imports JAX.
"""

from shardkeep._arguments.checks import check_choice, json_object, step_number
from shardkeep._backend import folders
from shardkeep._backend.processes import Processes, is_distributed, wait_at_barrier
from shardkeep._backend.reader import (
    TreeReader,
    can_lose,
    read_items,
    read_newest,
    reading_together,
    url_of,
)
from shardkeep._backend.runs import RunWriter, newest_step, read_only_run, step_url, step_urls
from shardkeep._backend.saves import Files, Save, SaveItem
from shardkeep._core import (
    MAX_CHUNK_BYTES,
    ArrayForm,
    ContainerKind,
    Items,
    ItemStyle,
    Key,
    KeyType,
    Leaf,
    LeafKind,
    Location,
    is_interval_over,
    printable,
    shown,
)
from shardkeep._errors import (
    ArgumentError,
    CorruptError,
    Error,
    ExistsError,
    LeafTypeError,
    MismatchError,
    MissingExtraError,
    NotFoundError,
)
from shardkeep._forks import cached_property
from shardkeep._items import DEFAULT_ITEM
from shardkeep._jax import monitoring
from shardkeep._jax.distributed import rank_and_size
from shardkeep._jax.private_api import format_of, split_format
from shardkeep._jax.shardings import key_type
from shardkeep._jax.single_device import single_device_sharding
from shardkeep._storage.locations import locate
from shardkeep._trees.collector import collector_paused
from shardkeep._trees.flatten import Entry, FlatTree
from shardkeep._trees.leaf_values import dtype_named, from_json, on_host, to_json
