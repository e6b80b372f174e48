"""Carries durable jobs from the queue to their recorded end, as `dispatch.jobs` directs."""
