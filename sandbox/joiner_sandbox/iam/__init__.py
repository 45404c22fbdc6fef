"""IAM: every call by one of the stack's roles is judged by the policies in the template."""
