"""Runs trees of tasks on the pools' workers, as `dispatch.pools` directs."""
