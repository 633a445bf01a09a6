"""ThRetNet v1.3 with native kernels. It loads and saves the reference's checkpoints."""
