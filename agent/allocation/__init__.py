"""Who may hold which GPU. Pure, and standard library only."""
