"""Optimisers over a threat's parameters: torch functions of a `Problem`, with no ART in them.

All state is per image, so no decision about an image depends on its neighbours in the batch.
"""
