# The one value that has no default.
image: {registry: registry.example}
