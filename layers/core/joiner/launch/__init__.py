"""What to ask EC2 for: images, subnets, user data, templates and fleet requests. Pure."""
