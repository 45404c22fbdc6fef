"""What runs every minute: one module for each duty."""
