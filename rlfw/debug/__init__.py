"""Buffer probes, health checks, the profiler, and what `inspect` and `doctor` find."""
