"""The driver side: planning a sweep and assigning its jobs to slots. It does not import Ray."""
