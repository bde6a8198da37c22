"""The gate's findings as one HTML page and a Markdown summary."""
