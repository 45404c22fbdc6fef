"""The most that a file of manifests may hold. A cluster stays far below each: etcd takes 1.5 MiB an object."""

DEEPEST = 100
LARGEST_OBJECT = 16 * 2**20
MOST_VALUES = 1_000_000
MOST_ALIASED_VALUES = 500_000
MOST_OBJECTS = 500_000

TOO_DEEP = f"is nested more than {DEEPEST} levels deep"
TOO_LARGE = f"one object is larger than {LARGEST_OBJECT >> 20} MiB"
TOO_MANY_VALUES = f"one object has more than {MOST_VALUES:,} values"
TOO_MANY_ALIASED = f"aliases expand to more than {MOST_ALIASED_VALUES:,} values"
TOO_MANY_OBJECTS = f"has more than {MOST_OBJECTS:,} objects; split it into several files"
