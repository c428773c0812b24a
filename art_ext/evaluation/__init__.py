"""Evaluation of a classifier under several attacks."""
