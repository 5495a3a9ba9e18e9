"""From scheduled steps to kernels and a plan, for CPUs and for GPUs."""
