# @package augment
# Adds no requests to a step.
{}
