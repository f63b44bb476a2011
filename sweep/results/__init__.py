"""A sweep's results: model loading, output files, status, comparisons and the HTML report."""
