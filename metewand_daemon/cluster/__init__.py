"""Spreads a run over several machines through Dask. Nothing is timed inside Dask.

submitting daemon ──▶ coordinator ──▶ Dask scheduler ──▶ Dask worker ──▶ that machine's daemon
(set-up, the store)   (units out,                        (`agent`)       (lanes, the clock)
                       attempts back)
"""
