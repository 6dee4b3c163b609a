"""Survey plans: `allocate`, its search, and the assessment of its result."""
