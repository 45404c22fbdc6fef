"""`joiner plan` on what `kubectl get` prints of a large cluster."""
