"""The Ray Tune integration. No other package imports Ray."""
