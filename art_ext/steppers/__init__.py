"""Optimisers for one image, written for many at once. They see no model and do no batching."""
