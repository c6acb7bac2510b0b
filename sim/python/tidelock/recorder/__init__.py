"""Turns what PyTorch does into statements for the checker. It knows the device only as a `Device`."""
