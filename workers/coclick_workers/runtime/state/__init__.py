"""A worker's view of the stored state: migration, snapshots, the live tagger, replay detection."""
