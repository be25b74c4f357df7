"""A run's adapter in the form that a server loads, checked against the adapter itself."""
