"""GPU accounting: who holds which GPU, for how long, and how much of that is work."""
