"""Reading manifests as people save them."""
