"""Pure functions from attempt records to verdicts, the gate's decision, exports and reports."""
