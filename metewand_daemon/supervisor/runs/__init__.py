"""A benchmark run's effects: setting it up, carrying out its lanes' steps, keeping its records."""
