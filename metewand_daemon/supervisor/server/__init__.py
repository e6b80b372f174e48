"""What clients reach: the sockets, their sessions, and a handler for each request."""
