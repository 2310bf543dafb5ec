"""`load`, and the forms of it that `Manager` and `shardkeep.ray` use.

The core finds and opens the checkpoint, and `_loading` makes a tree of it.
"""

import inspect
import re
from collections.abc import Callable, Container
from typing import Any, Literal

from shardkeep import _core
from shardkeep._arguments import leaf_selection
from shardkeep._arguments.checks import Step, at_step, check_choice
from shardkeep._arguments.leaf_selection import Rename, Select
from shardkeep._errors import ArgumentError, CorruptError, NotFoundError
from shardkeep._loading.donation import Donation
from shardkeep._loading.together import Together
from shardkeep._loading.tree_loader import TreeLoader
from shardkeep._rules import Rules, rules_for_core
from shardkeep._storage.locations import PathArg, StorageOptions, locate_source
from shardkeep._trees.collector import collector_paused


def load(
    path: PathArg,
    like: Any = None,
    *,
    step: Step | None = None,
    mesh: Any = None,
    select: Select = None,
    rename: Rename = None,
    rules: Rules = None,
    dtype: Any = None,
    missing: Literal["error", "keep"] = "error",
    extra: Literal["error", "ignore"] = "error",
    resize: Literal["error", "keep"] = "error",
    donate: bool = False,
    dry_run: bool = False,
    together: bool = False,
    storage_options: StorageOptions = None,
) -> Any:
    """Loads a checkpoint that shardkeep, Orbax or Flax wrote, checking every checksum that it has.

    Args:
        path: A checkpoint, a step, an item of a step, or a run, which means its newest step.
            Also a `Checkpoint` of Ray, which is read where it is, or "hf://org/name[@revision]".
        like: A tree of arrays, scalars or `ShapeDtypeStruct`s, whose containers, dtypes and
            shardings the result has. Without it the result has NumPy arrays, in the containers that
            were saved.
        step: Of a run: a number, "best" or "latest". The run remembers what it ranks by.
        mesh: Without `like`, puts what were `jax.Array`s on this mesh, with their saved
            `PartitionSpec`s and kinds of memory. With `like`, serves its abstract meshes and bare
            `PartitionSpec`s, in place of the current mesh.
        select: Dotted prefixes or globs, such as "params" or "*.lora_*". Only those leaves are
            read, and they keep their nesting. A rule that matches nothing is an error.
        rename: A dict from prefixes of the stored names to new ones, of which a leaf takes the
            longest, or a function from a leaf's name to its new one. It comes after `select`, and
            before the comparison with `like`.
        rules: A list of `Rule`s, or a TOML file of them, which stack, transpose and join stored
            tensors into leaves. They come after `rename`.
        dtype: The type for every floating array, whatever is stored and whatever `like` has.
            Short names such as "bf16" will do.
        missing: "keep" gives the value in `like` for a leaf that the checkpoint lacks.
        extra: "ignore" skips the stored leaves that `like` lacks.
        resize: "keep" loads the overlap of an array that has other extents in `like`, and keeps
            the rest of the values there.
        donate: Free the `jax.Array`s of `like` that are replaced, so that a device never holds the
            state twice. That happens once the checkpoint is known to fit, and before it is read: if
            it then proves damaged, they are gone.
        dry_run: Make the checks and print where each leaf would come from, but read no array.
            The result is then `like`.
        together: Every process of the job makes this call, and they share out the reads and pass
            each other the bytes, so that each leaves a bucket or a network mount once. A process
            that is late or silent is not waited for long, and its part comes from the storage.
        storage_options: For a bucket: credentials and settings that override the environment.

    Raises:
        NotFoundError: There is no checkpoint at `path`.
        MismatchError: The checkpoint does not fit `like` or `mesh`, or a rule matches nothing.
        CorruptError: A value that was asked for is damaged or gone.
        StorageError: The disk failed.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> path = tempfile.mkdtemp()
    >>> sk.save(path, {"w": np.ones(2), "step": 3})
    >>> sk.load(path, {"w": np.zeros(2, np.float16)}, extra="ignore")
    {'w': array([1., 1.], dtype=float16)}
    >>> sk.load(path, select="w", rename={"w": "dense.kernel"}, dtype="float32")
    {'dense': {'kernel': array([1., 1.], dtype=float32)}}
    """
    with Together(together).invitation() as invitation:
        location = locate_source(path, storage_options)
        wanted: dict[str, Any] = {"select": select, "rename": rename, "dtype": dtype}
        wanted |= {"mesh": mesh, "missing": missing, "extra": extra, "resize": resize}
        wanted |= {"rules": rules_for_core(rules, storage_options), "dry_run": dry_run}
        wanted |= {"donate": donate}
        if step is None:
            return load_from(location, like, invitation, **wanted)
        return load_newest(lambda: at_step(location, step), like, invitation, **wanted)


def load_from(
    location: _core.Location,
    like: Any,
    invitation: _core.Invitation | None = None,
    tally: _core.ReadTally | None = None,
    /,
    *,
    mesh: Any = None,
    select: Select = None,
    rename: Rename = None,
    rules: Rules | list[_core.Rule] = None,
    dtype: Any = None,
    missing: str = "error",
    extra: str = "error",
    resize: str = "error",
    donate: bool | Donation = False,
    dry_run: bool = False,
) -> Any:
    """`load`, for a path that is already resolved. `tally` counts where the bytes come from."""
    choices = (("missing", missing, "keep"), ("extra", extra, "ignore"), ("resize", resize, "keep"))
    for name, value, other in choices:
        check_choice(name, value, ("error", other))
        if like is None and value != "error":
            raise ArgumentError(f'{name}="{value}" compares with `like`, but none was given')
    if donate:
        _check_has_target(like)
    donation = donate if isinstance(donate, Donation) else Donation() if donate else None
    selection = leaf_selection.selection(select, rename)
    floating = leaf_selection.floating_dtype(dtype)
    core_rules = rules_for_core(rules)

    def read(checkpoint: _core.Checkpoint) -> Any:
        checkpoint.apply(selection)
        checkpoint.tally = tally
        with collector_paused():
            loader = TreeLoader(
                checkpoint,
                mesh,
                floating,
                donation,
                core_rules,
                dry_run=dry_run,
                together=invitation,
            )
            if like is None:
                tree = loader.as_saved()
            else:
                keep, ignore = missing == "keep", extra == "ignore"
                tree = loader.like(
                    like, keep_missing=keep, ignore_extra=ignore, resizes=resize == "keep"
                )
        checkpoint.warn_of_faults()
        if select is None and extra != "ignore":
            checkpoint.warn_of_custom_items()
        return tree

    # The core calls `read` again if the checkpoint is replaced under it.
    return _core.read_checkpoint(location, read)


def load_newest(
    find: Callable[[], _core.Location],
    like: Any,
    invitation: _core.Invitation | None,
    /,
    **options: Any,
) -> Any:
    """`load_from` the step that `find` gives, or the one that it gives once that is deleted."""
    if options.get("donate"):
        options["donate"] = Donation()
    return _core.read_newest(
        find(), find, lambda step: load_from(step, like, invitation, **options)
    )


class ResumeLoader:
    """Loads the checkpoints that a resume tries, newest first, until one is intact everywhere.

    The core calls `load` for each, and has the processes agree. `result` then gives the tree.

    Attributes:
        tally: Where the arrays of the last checkpoint that was tried came from.
    """

    def __init__(
        self,
        like: Any,
        options: dict[str, Any],
        together: Together,
        start_from: str | None = None,
        own_folders: Container[str] = (),
        *,
        may_need_like: bool = False,
    ) -> None:
        """With a `start_from`, the steps in the run's `own_folders` get no rules.

        With `may_need_like`, the result is `like` if every step that is tried fails.
        """
        # A misspelt option must fail now, and not at the first restart that finds a checkpoint.
        inspect.signature(load_from).bind("", like, **options)
        if options.get("dry_run"):
            raise ArgumentError(
                "a resume has no dry run, since it may set steps aside. Use `load`."
            )
        self._together = together
        self._start_from = start_from
        self._own_folders = own_folders
        self.tally = _core.ReadTally()
        self._like = self._tree = like
        self._options = options = options | {"rules": rules_for_core(options.get("rules"))}
        self._donation = None
        if options.get("donate"):
            _check_has_target(like)
            # An older checkpoint may lack leaves that a damaged one has, and need them kept. So
            # nothing is freed until every process has read the one that it will load.
            self._donation = Donation(
                checks_first=may_need_like or options.get("missing") == "keep"
            )
            self._options = options | {"donate": self._donation}

    def load(self, location: _core.Location) -> str | None:
        """Returns what is wrong with a damaged checkpoint."""
        self._tree = None
        options = self._options
        folder, _, name = location.url.rpartition("/")
        if folder in self._own_folders and self._start_from not in (None, location.url):
            if options["rules"]:  # These come before the rules, so they speak of the same names.
                options = options | {"select": None, "rename": None}
            options = options | {"rules": None, "resize": "error"}
        self.tally = _core.ReadTally()
        try:
            with self._together.invitation(re.sub(r"\D", "", name)) as invitation:
                self._tree = load_from(location, self._like, invitation, self.tally, **options)
        except (CorruptError, NotFoundError) as error:
            return _core.printable(str(error).partition("\n")[0])
        return None

    def result(self, *, has_loaded: bool = True) -> Any:
        """The tree of the last checkpoint that was tried, or else `like`."""
        if not has_loaded:
            self._tree = self._like
        elif self._donation is not None and self._donation.finish is not None:
            finish, self._donation.finish = self._donation.finish, None
            with collector_paused(), self._together.invitation("last") as invitation:
                self._tree = finish(invitation)
            return self._tree  # No round has followed, so another process may still need the keys.
        self._together.remove_keys()
        return self._tree


def _check_has_target(like: Any) -> None:
    if like is None:
        raise ArgumentError("donate=True frees the arrays of `like`, but none was given")
