"""One session out of a Home and into another: the rollout ZIP, transcripts and ATIF."""
