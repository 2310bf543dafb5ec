"""Matching a target, selecting, resharding, donating, and noticing damage."""
