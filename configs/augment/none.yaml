# Leaves the tool lists as they are.
{}
