"""Computing the records of a study."""
