"""What a user can set: the settings, the named recipes, and the description of their own model."""
