"""Pure functions from attempt records to exports, comparisons and reports."""
