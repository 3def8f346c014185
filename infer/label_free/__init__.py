"""What can be known without labels: pseudo-labels, estimated accuracy and the score."""
