"""The image modality: pixel ranges, resizing and color conversion."""
