"""A CUDA device for a PyTorch that has none. Its tensors are CPU tensors, and it holds no ordering rule."""
