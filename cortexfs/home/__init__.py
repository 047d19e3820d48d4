"""The Home folder: its layout, its lock, atomic files and its Git history."""
