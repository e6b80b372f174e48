"""The rules of `bisect` and `history`: results in, and the next revisions to compare out."""
