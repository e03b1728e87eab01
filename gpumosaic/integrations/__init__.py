"""Adapters to training frameworks, imported only when asked for."""
