"""Readers, id maps, the event log and splitters."""
