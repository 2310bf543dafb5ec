"""Shards on their way between devices and the host."""
