"""What holds for every public call: errors, logging, interrupts and pickles."""
