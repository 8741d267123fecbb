"""What the user has set up: settings, agents, personas, skills, instructions and plugins."""
