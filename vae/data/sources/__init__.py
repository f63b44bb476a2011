"""File formats, directories and built-in datasets. A source returns raw arrays, Pillow images or an Arrow table."""
