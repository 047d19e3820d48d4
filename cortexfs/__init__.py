"""Runs teams of coding agents and keeps everything in plain files."""
