"""The read side: views, indexes, transcripts, run events and costs."""
