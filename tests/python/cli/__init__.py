"""The command line itself: its arguments, its output and its exit status."""
