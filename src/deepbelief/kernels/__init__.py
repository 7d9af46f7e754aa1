"""Products, noise, snapshots and every private PyTorch call."""
