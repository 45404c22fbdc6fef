"""Instance types: their labels, resources, zones and prices."""
