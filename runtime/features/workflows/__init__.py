"""Saved jobs: their files, their runs and their schedules."""
