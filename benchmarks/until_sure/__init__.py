"""How soon, and how rightly, each tool says which of two functions is faster."""
