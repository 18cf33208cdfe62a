"""Holds helpers that know nothing of GPUs: errors, text, time, logging and the terminal."""
