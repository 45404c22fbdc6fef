"""The one writer: creates claims and commits disruptions, under the lease."""
