"""What clients and the daemon share: where a daemon lives, their messages, and the records."""
