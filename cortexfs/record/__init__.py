"""The journal of each session tree, its raw evidence and its accounting."""
