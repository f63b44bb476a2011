"""The counts modality: sparse matrices of counts, with optional batches."""
