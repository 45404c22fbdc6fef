"""Lambda as the stack uses it: execution environments, queue pollers, rules and custom resources."""
