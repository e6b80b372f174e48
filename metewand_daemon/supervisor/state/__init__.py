"""The state directory: claiming it, and mending it when its files vanish."""
