"""Reads stack files as Docker does, and finds what is wrong with their requests for GPUs."""
