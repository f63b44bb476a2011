"""The worker-side code, which runs one job of a trial. It does not import Ray."""
