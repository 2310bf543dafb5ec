"""Several real processes that must agree."""
