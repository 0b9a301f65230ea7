"""What the report shows beyond the metrics. It is computed after the test, and chooses nothing."""
