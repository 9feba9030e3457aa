"""Settings, topic specifications, and the objects that are built from settings alone."""
