"""Finds the packages, which pyproject.toml cannot do for folders that install under another name."""

from setuptools import find_packages, setup

FOLDERS = ("app", "runtime", "themes", "widgets")

setup(packages=[f"bandstand.{name}" for name in find_packages(include=[f"{folder}*" for folder in FOLDERS])])
