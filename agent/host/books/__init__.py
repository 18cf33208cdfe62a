"""The books: holds, their hours, and events, in one SQLite file."""
