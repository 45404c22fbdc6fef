"""The commands for a live cluster: status, explain, doctor, pause and resume."""
