"""What shardkeep knows of Ray Train. Nothing here imports Ray.

Every save asks `worker_context` whether it runs in a worker. `run_folder` is the run's storage and
Ray's list of its checkpoints, for the public calls in `shardkeep.ray`.
"""
