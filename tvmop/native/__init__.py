"""The native half of the runtime, in TVMScript: a thread pool, and a driver that runs plans tile by tile."""
