"""What follows from records: intervals, paired tests and doubts."""
