"""Real Docker Swarm nodes for tests and benchmarks. Only the NVIDIA parts are stand-ins."""
