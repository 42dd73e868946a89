"""How ops run: one module per op family, with a schedule per target. A schedule changes speed, not meaning."""
