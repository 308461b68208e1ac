"""All of GitHub, through the user's own `gh`."""
