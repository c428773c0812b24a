"""One module per chapter: its figures, tables and the numbers in its prose, from the stored results alone."""
