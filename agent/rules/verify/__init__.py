"""Whether each container has the GPUs that it was promised."""
