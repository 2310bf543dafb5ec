"""The table of Orbax's modules: which names each offers, and where those are defined here.

A row maps a private module of this package to names in it. `theirs=ours` offers one under another
name. `_alias` makes the modules from this table.
"""

from typing import TypeAlias

Row: TypeAlias = dict[str, str]

_ARGS_REGISTRY = (
    "CheckpointArgs get_registered_args_cls get_registered_handler_cls has_registered_args "
    "register_with_handler"
)
_LEAF_ARGS = "PLACEHOLDER ArrayRestoreArgs RestoreArgs SaveArgs"
_MANAGER = "CheckpointManager AbstractCheckpointManager=CheckpointManager"
_PRESERVATION = (
    "AnyPreservationPolicy BestN CustomSteps EveryNSeconds EveryNSteps EveryNStepsClosest "
    "LatestDuration LatestN PreservationContext PreservationPolicy PreserveAll"
)
_SCHEDULE = (
    "AnySavePolicy ContinuousCheckpointingPolicy DecisionContext FixedIntervalPolicy "
    "InitialSavePolicy PolicyCheckpointInfo PreemptionCheckpointingPolicy SaveDecisionPolicy "
    "SpecificStepsPolicy"
)
_FLAT = "deserialize_tree from_flat_dict serialize_tree to_flat_dict"
_STEP_LISTS = (
    "any_checkpoint_step checkpoint_steps checkpoint_steps_paths get_save_directory "
    "step_from_checkpoint_name"
)
_FINISHED = (
    "TMP_DIR_SUFFIX is_checkpoint_finalized=is_path_finalized is_tmp_checkpoint=is_path_temporary"
)
_TENSORSTORE = "ArrayWriteSpec get_ts_context merge_ocdbt_per_process_files"
_PROGRESS = "SerializationStatusCallback TransferPriority"
_PROCESSES = "is_pathways_backend is_primary_host process_count process_index"
_V1_PROTOCOLS = "CheckpointableHandler StatefulCheckpointable"
_V1_ANY = "Checkpointable=Any AbstractCheckpointable=Any"
_TREE: Row = {
    "_flat": f"{_FLAT} str_keypath",
    "_leaf_args": "to_shape_dtype_struct",
    "_tree_utils": "get_param_names is_flat_dict merge_trees",
    "_annotations": "JsonType=Any PyTree=Any PyTreeKey=Any PyTreeOf PyTreePath=Any",
}

MODULES: dict[str, Row] = {
    "args": {
        "_composite": "Composite",
        "_handlers": "ArrayRestore ArraySave JsonRestore JsonSave PyTreeRestore PyTreeSave "
        "StandardRestore StandardSave",
        "_protos": "ProtoRestore ProtoSave",
        "_random_keys": "JaxRandomKeyRestore JaxRandomKeySave NumpyRandomKeyRestore "
        "NumpyRandomKeySave",
        "_registry": _ARGS_REGISTRY,
    },
    "arrays": {
        "_leaf_args": "construct_maximal_shardings to_shape_dtype_struct",
        "_annotations": "Index=Any Shape",
    },
    "checkpoint_args": {"_registry": _ARGS_REGISTRY},
    "checkpoint_manager": {
        "_errors": "StepAlreadyExistsError",
        "_manager": f"{_MANAGER} DEFAULT_ITEM_NAME METRIC_ITEM_NAME",
        "_options": "AsyncOptions CheckpointManagerOptions FileOptions MultiprocessingOptions",
    },
    "checkpoint_managers": {
        "_manager": _MANAGER,
        "_options": "CheckpointManagerOptions",
        "_preservation": _PRESERVATION,
        "_schedule": _SCHEDULE,
    },
    "checkpoint_managers.preservation_policy": {"_preservation": _PRESERVATION},
    "checkpoint_managers.save_decision_policy": {"_schedule": _SCHEDULE},
    "checkpoint_utils": {
        "_following": "checkpoints_iterator wait_for_new_checkpoint",
        "_leaf_args": "PLACEHOLDER construct_restore_args",
    },
    "checkpoint_utils.asyncio_utils": {"_futures": "run_sync"},
    "checkpointers": {
        "_checkpointers": "AbstractCheckpointer=Checkpointer AsyncCheckpointer Checkpointer "
        "PyTreeCheckpointer StandardCheckpointer",
    },
    "experimental.emergency.checkpoint_manager": {
        "_emergency": "CheckpointManager CheckpointManagerOptions LocalCheckpointOptions "
        "MultiprocessingOptions PersistentCheckpointOptions",
    },
    "experimental.emergency.multi_tier_checkpointing.initialization": {
        "_replicator": "initialize_multi_tier_checkpointing",
    },
    "experimental.emergency.p2p.args": {"_composite": "Composite"},
    "experimental.emergency.p2p.checkpoint_manager": {"_p2p": "CheckpointManager"},
    "experimental.emergency.p2p.options": {
        "_p2p": "CheckpointManagerOptions LocalCheckpointOptions PersistentCheckpointOptions",
    },
    "experimental.emergency.replicator_checkpoint_manager": {
        "_replicator": "ReplicatorCheckpointManager ReplicatorCheckpointManagerOptions",
    },
    "future": {"_futures": "ChainedFuture CommitFutureAwaitingContractedSignals Future NoopFuture"},
    "handlers": {
        "_composite": "CompositeArgs=Composite CompositeCheckpointHandler "
        "CompositeResults=Composite",
        "_handlers": "ArrayCheckpointHandler JsonCheckpointHandler PyTreeCheckpointHandler "
        "StandardCheckpointHandler ArrayRestoreArgs=ArrayRestore ArraySaveArgs=ArraySave "
        "JsonRestoreArgs=JsonRestore JsonSaveArgs=JsonSave PyTreeRestoreArgs=PyTreeRestore "
        "PyTreeSaveArgs=PyTreeSave StandardRestoreArgs=StandardRestore "
        "StandardSaveArgs=StandardSave",
        "_protos": "ProtoCheckpointHandler ProtoRestoreArgs=ProtoRestore ProtoSaveArgs=ProtoSave",
        "_random_keys": "JaxRandomKeyCheckpointHandler NumpyRandomKeyCheckpointHandler "
        "JaxRandomKeyRestoreArgs=JaxRandomKeyRestore JaxRandomKeySaveArgs=JaxRandomKeySave "
        "NumpyRandomKeyRestoreArgs=NumpyRandomKeyRestore NumpyRandomKeySaveArgs=NumpyRandomKeySave",
        "_registry": "AsyncCheckpointHandler CheckpointHandler DefaultCheckpointHandlerRegistry "
        "CheckpointHandlerRegistry=DefaultCheckpointHandlerRegistry "
        "create_default_handler_registry",
    },
    "logging": {
        "_loggers": "AbstractLogger CloudLogger CloudLoggerOptions CompositeLogger StandardLogger",
    },
    "logging.step_statistics": {"_loggers": "RestoreStepStatistics SaveStepStatistics"},
    "metadata": {
        "_metadata": "ArrayMetadata Metadata NamedShardingMetadata RootMetadata ScalarMetadata "
        "ShardingMetadata SingleDeviceShardingMetadata StepMetadata StorageMetadata "
        "StringMetadata TreeMetadata",
    },
    "multihost": {
        "_multihost": f"{_PROCESSES} BarrierSyncFn broadcast_one_to_all coordination_timeout "
        "get_barrier_sync_fn reached_preemption sync_global_processes unique_barrier_key "
        "is_jax_distributed_client_initialized "
        "initialize_distributed_to_device_ids=initialize_ids "
        "initialize_runtime_to_distributed_ids=initialize_ids "
        "is_distributed_to_device_ids_initialized=are_ids_initialized "
        "is_runtime_to_distributed_ids_initialized=are_ids_initialized",
    },
    "options": {
        "_options": "AsyncOptions AtomicityMode AtomicityOptions FileOptions MemoryLimitOptions "
        "MultiprocessingOptions",
    },
    "path.atomicity": {
        "_paths": "COMMIT_SUCCESS_FILE TMP_DIR_SUFFIX AtomicRenameTemporaryPath "
        "CommitFileTemporaryPath TemporaryPath",
        "_loggers": "record_saved_duration",
    },
    "path.atomicity_defaults": {"_paths": "get_default_temporary_path_class"},
    "path.atomicity_types": {"_paths": "COMMIT_SUCCESS_FILE TMP_DIR_SUFFIX TemporaryPath"},
    "path.format_utils": {"_paths": "is_ocdbt_checkpoint is_orbax_checkpoint"},
    "path.step": {
        "_paths": f"{_FINISHED} all_temporary_paths is_path_finalized is_path_temporary "
        "tmp_checkpoints",
        "_steps": f"{_STEP_LISTS} Metadata NameFormat build_step_path composite_name_format "
        "latest_step_metadata standard_name_format",
    },
    "pathways": {"_pathways": "CheckpointingImpl register_type_handlers"},
    "serialization.tensorstore_utils": {"_errors": _TENSORSTORE},
    "test_utils": {"_steps": "erase_and_create_empty"},
    "transform_utils": {
        "_flat": "intersect_trees merge_trees",
        "_transforms": "RestoreTransform Transform apply_transformations",
    },
    "tree": _TREE,
    "type_handlers": {
        "_errors": _TENSORSTORE,
        "_leaf_args": f"{_LEAF_ARGS} SingleReplicaArrayRestoreArgs",
        "_paths": "is_ocdbt_checkpoint",
        "_type_handlers": "ArrayHandler NumpyHandler ParamInfo ScalarHandler StringHandler "
        "SingleReplicaArrayHandler TypeHandler TypeHandlerRegistry check_input_arguments "
        "create_type_handler_registry get_type_handler has_type_handler register_type_handler "
        "register_standard_handlers_with_options supported_types",
    },
    "utils": {
        "_flat": f"{_FLAT} get_key_name tuple_path_from_keypath=str_keypath",
        "_leaf_args": "to_shape_dtype_struct",
        "_loggers": "record_saved_duration",
        "_multihost": "broadcast_one_to_all fully_replicated_host_local_array_to_global_array "
        "is_pathways_backend is_primary_host reached_preemption sync_global_processes "
        "sync_global_devices=sync_global_processes",
        "_paths": f"{_FINISHED} is_gcs_path tmp_checkpoints=all_temporary_paths",
        "_steps": _STEP_LISTS,
        "_tree_utils": "is_empty_node is_empty_or_leaf is_scalar",
    },
    "v1": {
        "_annotations": f"{_V1_ANY} PyTreeMetadata=Any",
        "_leaf_args": "PLACEHOLDER",
        "_v1.context": "Context",
        "_v1.loading": "checkpointables_metadata is_orbax_checkpoint load load_async "
        "load_checkpointables load_checkpointables_async load_pytree load_pytree_async metadata "
        "pytree_metadata",
        "_v1.registry": _V1_PROTOCOLS,
        "_v1.results": "AsyncResponse CheckpointMetadata",
        "_v1.saving": "delete delete_async save save_async save_checkpointables "
        "save_checkpointables_async save_pytree save_pytree_async",
    },
    "v1.arrays": {
        "_annotations": "AbstractArray AbstractShardedArray AbstractScalar=Scalar ArrayLike=Any "
        "DType=Any Scalar Shape",
        "_leaf_args": "to_shape_dtype_struct",
    },
    "v1.errors": {
        "_errors": "DeletionInProgressError DeletionRecoveryError InvalidLayoutError "
        "StepAlreadyExistsError StepNotFoundError",
    },
    "v1.handlers": {
        "_annotations": _V1_ANY,
        "_v1.handlers": "JsonHandler ProtoHandler PyTreeHandler",
        "_v1.registry": f"{_V1_PROTOCOLS} CheckpointableHandlerRegistry global_registry "
        "local_registry register_handler",
    },
    "v1.multihost": {"_multihost": f"{_PROCESSES} sync_global_processes=sync_global_processes_v1"},
    "v1.options": {
        "_options": "AtomicityMode",
        "_type_handlers": _PROGRESS,
        "_v1.options": "ArrayOptions AsyncOptions AtomicityOptions CheckpointLayout "
        "CheckpointablesOptions DeletionOptions FileOptions MemoryOptions MultiprocessingOptions "
        "PathwaysOptions PyTreeOptions SafetensorsOptions",
    },
    "v1.partial": {"_v1.partial": "finalize save save_async save_pytree save_pytree_async"},
    "v1.path": {"_annotations": "Path PathLike", "_v1.handlers": "PathAwaitingCreation"},
    "v1.training": {"_v1.training": "Checkpointer CheckpointMetadata RootMetadata"},
    "v1.training.pathways": {"_pathways": "Snapshotter"},
    "v1.tree": {
        **_TREE,
        "_annotations": "AbstractLeaf=Any JsonType=Any JsonValue=Any Leaf=Any PyTree=Any "
        "PyTreeKey=Any PyTreeKeyPath=Any PyTreeOf",
        "_tree_utils": "merge=merge_trees merge_trees",
    },
    "version": {"_annotations": "__version__"},
    # Private in Orbax, and imported all the same.
    "v1._src.context.context": {"_v1.context": "Context get_context"},
    "v1._src.handlers.registration": {
        "_errors": "NoEntryError=MissingItemError",
        "_v1.registry": "CheckpointableHandlerRegistry global_registry local_registry",
    },
    "v1._src.handlers.pytree_handler": {
        "_errors": "PartialSaveError PartialSaveReplacementError",
        "_v1.handlers": "PyTreeHandler",
    },
    "v1._src.serialization.registration": {"_v1.handlers": "get_array_handler"},
    "_src.metadata.pytree_metadata_options": {"_options": "PyTreeMetadataOptions"},
    "_src.serialization.types": {
        "_leaf_args": "RestoreArgs SaveArgs",
        "_type_handlers": f"{_PROGRESS} ParamInfo TypeHandler TypeHandlerRegistry "
        "DefaultSerializationStatusCallback=SerializationStatusCallback",
    },
}

# Modules that are others, with all that is below those. Each may refer to one before it.
SAME: dict[str, str] = {
    "step": "path.step",
    "metadata.tree": "metadata",
    "metadata.value": "metadata",
    "multihost.multihost": "multihost",
    "serialization.ts_utils": "serialization.tensorstore_utils",
    "experimental.emergency.multi_tier_checkpointing.replicator_checkpoint_manager": (
        "experimental.emergency.replicator_checkpoint_manager"
    ),
    "v1.path.step": "path.step",
    "v1.training.errors": "v1.errors",
    "v1.training.preservation_policies": "checkpoint_managers.preservation_policy",
    "v1.training.save_decision_policies": "checkpoint_managers.save_decision_policy",
    "v1._src.context.options": "v1.options",
    "experimental.v1": "v1",
    "_src.arrays.abstract_arrays": "arrays",
    "_src.arrays.sharding": "arrays",
    "_src.checkpoint_managers": "checkpoint_managers",
    "_src.futures.future": "future",
    "_src.logging": "logging",
    "_src.logging.abstract_logger": "logging",
    "_src.metadata.checkpoint": "metadata",
    "_src.metadata.sharding": "metadata",
    "_src.metadata.tree": "metadata",
    "_src.metadata.value": "metadata",
    "_src.multihost": "multihost",
    "_src.path": "path",
    "_src.serialization.tensorstore_utils": "serialization.tensorstore_utils",
    "_src.serialization.type_handlers": "type_handlers",
    "_src.tree.utils": "utils",
    "_v1_training": "v1.training",  # Pickles name it.
}
