"""Summaries as text, CSV, Markdown and LaTeX."""
