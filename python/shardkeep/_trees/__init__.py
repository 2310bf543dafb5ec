"""Python's trees and values, and the core's leaves. Nothing here imports JAX.

A save takes a tree apart with `flatten`, and `leaf_values` describes each leaf to the core. A load
makes values with `leaf_values`, and puts them into the target's containers with `flatten`, or into
the stored ones with `containers`.
"""
