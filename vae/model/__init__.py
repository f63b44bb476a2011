"""The autoencoder and its components. They take and return only tensors."""
