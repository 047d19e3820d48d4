"""Taking a Home elsewhere: to another folder, into one file, to other workspace paths."""
