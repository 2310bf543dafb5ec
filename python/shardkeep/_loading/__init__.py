"""Python's part of a load: from a checkpoint that the core has opened to a tree of values.

`tree_loader` is the way in, and plans one read for each array. `placing` plans those that end on
devices, `reading` runs the plan, and `donation` frees the target's arrays before that.
"""
