"""One outside system a file. Each returns records and decides nothing."""
