"""Python's part of a save: handing the core the leaves of a tree, and then their elements.

Planning, writing and committing are the core's.
"""
