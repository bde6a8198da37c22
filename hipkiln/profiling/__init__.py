"""Say what holds a kernel back: from a hardware profiler, or else from its object and the emulator's counters."""
