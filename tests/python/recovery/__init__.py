"""Fast recovery: the local tier, and loading together."""
