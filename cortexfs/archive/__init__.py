"""Whole Homes and whole sessions: merging, moving, deleting, export and import (`rollout`), and verifying.

The modules beside those folders are what several of them share.
"""
