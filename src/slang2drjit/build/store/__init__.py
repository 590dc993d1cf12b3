"""Hands out built code by key, building it on a miss."""
