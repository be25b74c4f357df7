"""Tools: defining them, validating and running calls, linting definitions, and comparing tools by their words."""
