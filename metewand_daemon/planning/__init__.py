"""From a manifest to a plan: parameters, identities, seeds, expansion and the schedule."""
