"""Where checkpoints are: from a user's path to a location in one of the core's stores.

`locations` is the way in. The core reaches a local disk by itself, and anything else through an
`object_client`: `cloud` has the one for S3 and GCS, and `arrow_client` the one for pyarrow's file
systems. The command line uses this package, so nothing in it imports NumPy or JAX.
"""
