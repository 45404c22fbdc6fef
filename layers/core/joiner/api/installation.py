"""The names that the stack's identities and the objects installed in the cluster must agree on."""

NAMESPACE = "kube-system"
SHIM_NAME = "joiner-shim"
CONTROLLERS_GROUP = "joiner:controllers"
