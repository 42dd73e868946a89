"""Running kernels on a GPU, through the driver API alone."""
