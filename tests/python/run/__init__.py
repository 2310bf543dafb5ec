"""A folder of steps: when to save, what to keep, where to resume, and preemption."""
