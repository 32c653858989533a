"""The kernels that OpenCL and CUDA share, and the logic that launches them."""
