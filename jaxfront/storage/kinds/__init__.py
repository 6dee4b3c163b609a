"""What the format holds. Each module has the same three names, for one family of results.

RECORDS: The stored classes by name. A change to a list of fields needs a new format version and a step in `migrate`.
ROOTS: For each record that a file can have at its root, the function that removes what would reveal its rows.
migrate: Rewrites in place the fields and state of a record from `version` to the next one, without changing what
    it predicts. Its nested records are already migrated and built.
"""
