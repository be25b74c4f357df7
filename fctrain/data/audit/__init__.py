"""What can be wrong with a row: the errors that training refuses, the warnings, the repairs, and the audit of all."""
