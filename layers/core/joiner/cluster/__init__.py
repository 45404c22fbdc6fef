"""The cluster at one moment, and what it needs. Pure."""
