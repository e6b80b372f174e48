"""A worker's connection to the supervisor, and the messages on it."""
