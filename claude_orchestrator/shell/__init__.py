"""Shell commands as jobs, behind an allow-list or in a sandbox."""
