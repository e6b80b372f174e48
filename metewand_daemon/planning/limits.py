"""How large a manifest and its plan may be."""

MAX_MANIFEST_BYTES = 4 * 2**20
MAX_NESTING = 24
MAX_ALIASED_VALUES = 250_000  # what aliases may add, counted as if each were written out
MAX_ALIASED_CHARACTERS = MAX_MANIFEST_BYTES
MAX_MEASURED_SLOTS = 1_000_000

# Identities are hashes of canonical JSON, whose numbers are doubles.
MAX_SAFE_INTEGER = 2**53 - 1
