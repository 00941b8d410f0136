"""The built-in listeners, which record every run in another tool."""
