"""Evaluation metrics, and the baselines that a model is compared with."""
