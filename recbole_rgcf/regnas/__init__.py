"""The ReG-NAS proxy evaluator, and screening with it."""
