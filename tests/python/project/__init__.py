"""The repository itself: its layers, its docs, the demo and the benchmark."""
