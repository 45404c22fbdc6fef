"""What Joiner keeps in its DynamoDB table."""
