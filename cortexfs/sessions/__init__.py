"""One agent's history: its inbox, its lease and the drive that takes its turns."""
