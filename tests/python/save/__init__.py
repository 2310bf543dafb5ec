"""Capturing and writing: in the background, incrementally, and at what cost."""
