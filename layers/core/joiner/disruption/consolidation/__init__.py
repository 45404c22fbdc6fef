"""Removing nodes, or replacing them with cheaper ones, because the pods can do with less."""
