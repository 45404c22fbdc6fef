"""The names that the stack's identities and the objects installed in the cluster must agree on."""

NAMESPACE = "kube-system"
SHIM_NAME = "joiner-shim"
CONTROLLERS_GROUP = "joiner:controllers"
MANAGED_BY = "app.kubernetes.io/managed-by"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
