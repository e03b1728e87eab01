"""Darknet's recipe."""
