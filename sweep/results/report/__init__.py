"""The HTML pages: a sweep's report, and the comparison of two sweeps."""
