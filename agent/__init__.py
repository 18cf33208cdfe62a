"""Every container gets the GPUs it was promised, and no others."""
