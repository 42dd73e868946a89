"""The CUDA back end: scalar bodies as device functions, kernels as TIR, and nvcc."""
