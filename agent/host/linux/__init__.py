"""Talks to the kernel: processes, cgroups, device nodes, files and terminals."""
