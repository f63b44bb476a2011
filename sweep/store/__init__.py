"""The on-disk storage of a sweep: its database, its files, and its lookup in a workspace."""
