"""What `joiner validate` looks for."""
