"""The work of the commands, through Python and through the command line."""
