"""Infers the modality of a source's content, and passes the content to that modality's reader."""
