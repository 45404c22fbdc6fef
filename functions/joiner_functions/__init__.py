"""The Lambda handlers. Internal."""
