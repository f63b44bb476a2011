"""The table modality: column type inference, encoding, imputation and output."""
