"""What carries out each command of `api/commands/`, in a module of the same name."""
