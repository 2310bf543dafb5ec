"""A job of MaxText with local checkpointing, as its own code opens, restores and saves one.

It runs only on the facade: Orbax's managers need a service, or listen on every interface.
"""

import os
import types

import jax
import job
import optax

import shardkeep.orbax

LOCAL_PERIOD, PERSISTENT_PERIOD = 2, 10


def config_for(kind, folder, host):
    """The settings that its checkpointing code reads."""
    return types.SimpleNamespace(
        enable_checkpointing=True,
        enable_emergency_checkpoint=kind == "emergency",
        enable_multi_tier_checkpointing=kind == "multi-tier",
        checkpoint_dir=f"{folder}/run",
        checkpoint_period=PERSISTENT_PERIOD,
        local_checkpoint_directory=f"{folder}/{host}",
        local_checkpoint_period=LOCAL_PERIOD,
        checkpoint_storage_target_data_file_size_bytes=2**31,
        async_checkpointing=True,
        elastic_enabled=False,
        enable_autocheckpoint=False,
        enable_continuous_checkpointing=False,
        enable_diloco=False,
        save_checkpoint_on_start=True,
    )


def open_manager(code, config, folder, mesh, target):
    local = config.local_checkpoint_directory
    if config.enable_emergency_checkpoint:
        return code.create_orbax_emergency_checkpoint_manager(
            local, config.checkpoint_dir, mesh, target, LOCAL_PERIOD, PERSISTENT_PERIOD
        )
    from maxtext.utils import max_utils

    os.environ["SHARDKEEP_PERSISTENT_DIRECTORY"] = folder
    assert jax.distributed.is_initialized()  # Or the next call would look for a cluster.
    max_utils.initialize_multi_tier_checkpointing(
        local_checkpoint_directory=local, backup_interval_steps=PERSISTENT_PERIOD, run_name="run"
    )
    return code.create_orbax_emergency_replicator_checkpoint_manager(local, LOCAL_PERIOD, mesh)


def train(rank, kind, folder, hosts, until):
    """Returns the step that it has resumed from. Like MaxText, it never closes the manager."""
    shardkeep.orbax.install_alias()
    from adapters import MaxText

    like = job.sharded(job.values(0))
    client = MaxText(folder, like, optax.adam(0.1))
    config = config_for(kind, folder, hosts[rank])
    manager = open_manager(client.code, config, folder, client.mesh, client.target)
    state, _ = client.code.load_state_if_possible(manager, None, "", "", 96, client.target)
    last = None if state is None else int(state.step)
    if last is not None:
        job.check(state.params["params"], last, like, keeps_layout=True)
    for step in range(0 if last is None else last + 1, until + 1):
        state = client.state(step, job.sharded(job.values(step)))
        client.code.maybe_save_checkpoint(manager, state, config, None, step)
    return last
