"""What a plugin is: the hooks, and the base classes of kinds and heads."""
