"""From finished work to a merged pull request. Repairs are runs, which its caller starts."""
