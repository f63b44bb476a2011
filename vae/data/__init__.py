"""Data loading: converts a user's source to arrays that are ready for training. torch is imported only on demand."""
