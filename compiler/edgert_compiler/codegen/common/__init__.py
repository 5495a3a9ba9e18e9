"""What the CPU and GPU generators share."""
