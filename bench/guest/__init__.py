"""Scripts that run inside a sandbox. Each stands alone, and fails if its work went wrong."""
