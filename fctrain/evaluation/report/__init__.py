"""An evaluation's results as a page, as JUnit XML and as text."""
