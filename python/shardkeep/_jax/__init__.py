"""What shardkeep knows of JAX: its processes, devices and shardings, and how shards travel.

`distributed` and `private_api` use JAX only if the program has imported it, so any module may
import them. The others import JAX, and so are imported only once a JAX array or target turns up.
`fetching` brings shards to the host for a save, and `assembly` takes large ones to their devices
for a load.
"""
