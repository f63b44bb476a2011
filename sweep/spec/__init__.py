"""The sweep spec: its keys, search space, objectives, and YAML loading."""
