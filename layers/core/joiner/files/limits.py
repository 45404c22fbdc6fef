"""The most that a file of manifests may hold. A cluster stays far below each: etcd takes 1.5 MiB an object."""

DEEPEST = 100
LARGEST_OBJECT = 16 * 2**20
MOST_VALUES = 1_000_000
MOST_ALIASED_VALUES = 500_000
MOST_OBJECTS = 500_000
# Well over two objects, so that one which is only somewhat too large is still named by its line.
MOST_BETWEEN_OBJECTS = 4 * LARGEST_OBJECT

TOO_DEEP = f"is nested more than {DEEPEST} levels deep"
TOO_LARGE = f"one object is larger than {LARGEST_OBJECT >> 20} MiB"
NO_OBJECT = f"has no kind or metadata for {MOST_BETWEEN_OBJECTS >> 20} MiB, so it is not a manifest, or {TOO_LARGE}"
TOO_MANY_VALUES = f"one object has more than {MOST_VALUES:,} values"
TOO_MANY_ALIASED = f"aliases expand to more than {MOST_ALIASED_VALUES:,} values"
TOO_MANY_OBJECTS = f"has more than {MOST_OBJECTS:,} objects; split it into several files"
