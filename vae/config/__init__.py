"""Settings, their defaults, and the registries of the names that they accept. Nothing here imports torch."""
