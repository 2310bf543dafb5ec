"""A checkpoint appears whole or not at all, whatever the destination and whoever else writes."""
