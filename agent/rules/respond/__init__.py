"""What to do about a finding: replace a task, or tell someone."""
