"""Keeping records in a folder or a CSV file."""
