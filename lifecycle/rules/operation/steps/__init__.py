"""The steps that plans are made of, a file for each. None knows which step comes before or after it."""
