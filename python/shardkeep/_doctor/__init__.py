"""The checks of `shardkeep doctor` that need JAX. The command and its storage checks are C++.

`launch` starts `worker` as a process of its own, which runs the checks in `round_trips` and `costs`
and sends back one line of JSON before and after each.
"""
