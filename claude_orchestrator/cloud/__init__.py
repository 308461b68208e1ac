"""Sessions that run in Anthropic's cloud: starting, messaging and inspecting them."""
