"""Every kind of container, leaf and dtype."""
