"""Inference with a trained model: input validation, sampling, scoring, imputation, checkpoints and export."""
