"""Real-valued measurements: the vector, signal and volume modalities."""
