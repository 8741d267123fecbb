"""Finds the packages, which pyproject.toml cannot do for folders that install under another name."""

from setuptools import find_namespace_packages, setup

FOLDERS = ("app", "runtime", "themes", "widgets")

# Folders that hold only data, such as the built-in personas, count as packages too.
found = find_namespace_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])
setup(packages=[f"bandstand.{name}" for name in found])
