"""The rules, as state machines: an event goes in, instructions come out, and nothing happens."""
