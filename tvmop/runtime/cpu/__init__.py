"""Running kernels on the CPU: tiles, the steps on each tile, and the threads."""
