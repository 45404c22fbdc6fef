"""Simulated nodes. They share no code with the catalogue or the launch path, so that they can disagree."""
