"""The cluster that a set of manifests would make: what its controllers and admission plugins would do with them."""
