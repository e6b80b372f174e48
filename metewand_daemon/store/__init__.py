"""What outlives the daemon: SQLite for records, and files named by their hash for content."""
