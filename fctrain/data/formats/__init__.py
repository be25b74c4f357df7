"""One reader for each format of a row. A new format is a module here, and a branch in `recognise.read_format`."""
