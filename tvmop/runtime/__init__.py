"""Loading and calling built libraries. Nothing here imports tvm, the language or the compiler."""
