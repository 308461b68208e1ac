"""The installation, the sign-in and the usage of the plan."""
