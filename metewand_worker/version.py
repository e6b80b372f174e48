"""The versions that clients, the daemon and workers compare when they meet."""

VERSION = "0.2.0"
PROTOCOL_VERSION = 1
